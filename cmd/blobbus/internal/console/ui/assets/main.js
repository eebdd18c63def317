// The console of `blobbus serve`.

import { blobPage, blobsPage } from "./blobs.js";
import { namesPage } from "./names.js";
import { searchPage } from "./search.js";
import { start } from "./shell.js";
import { storagePage } from "./storage.js";
import { viewerPage } from "./viewer.js";
import { workerPage, workersPage } from "./workers.js";

start({
  name: "Blobbus",
  tabs: [["Workers", "workers"], ["All logs", "logs"], ["Blobs", "blobs"], ["Storage", "storage"]],
  routes: {
    workers: workersPage,
    "workers/*": workerPage,
    "workers/*/logs/*": viewerPage,
    logs: searchPage,
    blobs: blobsPage,
    "blobs/names": namesPage,
    "blobs/*/*": blobPage,
    storage: storagePage,
  },
  keys: [
    ["1 2 3 4", "Workers, all logs, blobs, storage"],
    ["f", "Follow, or stop"],
    ["g G", "Start or end of the file"],
    ["j k", "Next or previous line"],
    ["n N", "Next or previous match"],
    ["x", "Fold or unfold a stack trace"],
    ["c", "Copy a link to this view"],
    ["w r", "Wrap lines; show raw JSON"],
  ],
});

// The history page, which reads the routes of Flink's HistoryServer.

import { jobPage } from "./history-job.js";
import { applicationPage, applicationsPage, jobsPage } from "./history-lists.js";
import { start } from "./shell.js";

start({
  name: "Blobbus history",
  tabs: [["Jobs", "jobs"], ["Applications", "applications"]],
  routes: {
    jobs: jobsPage,
    "jobs/*": jobPage,
    applications: applicationsPage,
    "applications/*": applicationPage,
  },
  keys: [["1 2", "Jobs, applications"]],
});

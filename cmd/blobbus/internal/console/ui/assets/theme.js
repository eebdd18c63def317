// Applies the saved theme before the first paint, which a module would miss.
try {
  document.documentElement.dataset.theme = localStorage.getItem("blobbus.theme") ?? "";
} catch {
  // Storage is blocked: follow the system.
}

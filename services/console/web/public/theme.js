// Runs before the first paint, so that a chosen theme never flashes the system's. It is a file
// because the content security policy allows no inline script.
try {
  document.documentElement.dataset.theme = localStorage.getItem('theme') ?? 'system';
} catch {
  // A browser that blocks storage gets the system's theme.
}

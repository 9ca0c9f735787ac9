// A browser never asks twice for a module, so one that fails to arrive would leave the page blank for good.

import("./main.js").catch((error) => {
  if (!(error instanceof TypeError)) throw error;
  setTimeout(() => location.reload(), 2000);
});

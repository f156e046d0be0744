// Comes before the poster and all other scripts, so that it still runs in a file that is cut short or damaged.
/* global runPage */
/* exported report */

function report(state, text = "") {
  document.body.dataset.state = state;
  document.getElementById("message").textContent = text;
}

// RFC 1950, section 8.2.
function adler32(bytes) {
  let [low, high] = [1, 0];
  for (let first = 0; first < bytes.length; first += 2048) {
    const end = Math.min(first + 2048, bytes.length);
    for (let index = first; index < end; index++) high += low += bytes[index];
    low %= 65521;
    high %= 65521;
  }
  return high * 65536 + low;
}

report("loading", "Loading...");
addEventListener("DOMContentLoaded", () => {
  const text = Array.from(document.querySelectorAll("script[data-part]"), (part) => part.textContent).join("");
  if (adler32(new TextEncoder().encode(text)) !== Number(document.querySelector("[data-checksum]").dataset.checksum)) {
    report("failed", "This file is cut short or damaged. Download it again, or ask for another copy.");
  } else if (!window.runPage) {
    report("failed", "This browser is too old to show this in 3D. Try a recent Chrome, Edge, Firefox or Safari.");
  } else runPage();
});

"use strict";
// Names come from profiled programs: they are read and written as text, never as markup.
const statusLine = document.getElementById("status");
const bars = Array.from(document.getElementById("frames").children, (node) => {
  const title = node.firstChild.textContent;
  const number = (name) => parseFloat(node.getAttribute(name));
  const name = title.slice(0, title.lastIndexOf(" ("));
  return { node, title, name, x: number("x"), y: number("y"), width: number("width") };
});

function zoom(target) {
  const holdsMiddleOf = (outer, inner) =>
    Math.abs(inner.x + inner.width / 2 - outer.x - outer.width / 2) < outer.width / 2;
  for (const bar of bars) {
    const caller = bar.y < target.y;
    const shown = caller ? holdsMiddleOf(bar, target) : holdsMiddleOf(target, bar);
    bar.node.style.display = shown ? "" : "none";
    if (!shown) continue;
    const width = caller ? 100 : (100 * bar.width) / target.width;
    bar.node.setAttribute("x", `${caller ? 0 : (100 * (bar.x - target.x)) / target.width}%`);
    bar.node.setAttribute("width", `${width}%`);
    bar.node.style.opacity = caller ? 0.6 : 1;
    bar.node.lastChild.textContent = width < 1 ? "" : bar.name;
  }
}

function highlight(text) {
  const matches = [];
  for (const bar of bars) {
    const match = text !== "" && bar.name.toLowerCase().includes(text.toLowerCase());
    if (bar.node.classList.toggle("match", match)) matches.push(bar);
  }
  // A match below another match is already counted.
  let share = 0;
  let end = 0;
  for (const bar of matches.sort((a, b) => a.x - b.x || a.y - b.y)) {
    if (bar.x + bar.width / 2 < end) continue;
    share += bar.width;
    end = bar.x + bar.width;
  }
  statusLine.textContent = text === "" ? "" : `"${text}" is in ${share.toFixed(2)}% of the profile`;
}

function search() {
  highlight(prompt("Highlight the functions whose names contain:") ?? "");
}

function reset() {
  zoom({ x: 0, y: 0, width: 100 });
  highlight("");
}

for (const bar of bars) {
  bar.node.addEventListener("click", () => zoom(bar));
  bar.node.addEventListener("mouseover", () => (statusLine.textContent = bar.title));
}
document.getElementById("search").addEventListener("click", search);
document.getElementById("reset").addEventListener("click", reset);
window.addEventListener("keydown", (event) => {
  if (event.key === "Escape") reset();
  if (event.key === "/") {
    event.preventDefault();
    search();
  }
});

// The theme follows the system until it is toggled, and again once it is toggled back.

import { h, redraw } from "./dom.js";

const KEY = "driftlog.theme";
const prefersDark = matchMedia("(prefers-color-scheme: dark)");
const system = () => (prefersDark.matches ? "dark" : "light");
const current = () => localStorage.getItem(KEY) ?? system();

function apply() {
  document.documentElement.style.colorScheme = current();
  redraw();
}

export function themeToggle() {
  const other = current() === "dark" ? "light" : "dark";
  const onclick = () => {
    if (other === system()) localStorage.removeItem(KEY);
    else localStorage.setItem(KEY, other);
    apply();
  };
  const label = `Switch to the ${other} theme`;
  return h("button.theme", { type: "button", onclick, title: label, "aria-label": label });
}

prefersDark.addEventListener("change", apply);
apply();

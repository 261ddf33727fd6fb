// Saves the report of a period as a file.

import { explain, get } from "./api.js";
import { h, redraw } from "./dom.js";
import { zoneName } from "./zone.js";

let problem = "";

/** A link cannot carry the token, so the page fetches the report itself. @param {Params} period @param {string} format @param {string} ending */
async function save(period, format, ending) {
  try {
    /** @type {Api.Report} */
    const report = await get("report", { ...period, format, zone: zoneName() });
    // Without a byte order mark, Excel does not read CSV as UTF-8.
    const file = new Blob([format === "csv" ? "\ufeff" : "", report.document ?? ""], { type: `text/${format}` });
    const href = URL.createObjectURL(file);
    Object.assign(document.createElement("a"), { href, download: `driftlog-report.${ending}` }).click();
    URL.revokeObjectURL(href);
    problem = "";
  } catch (error) {
    problem = `The report could not be made: ${explain(error)}`;
  }
  redraw();
}

/** @param {Params} period The cluster, `since` and `until`. */
export function reportButtons(period) {
  /** @type {(text: string, format: string, ending: string) => View} */
  const button = (text, format, ending) =>
    h("button", { type: "button", onclick: () => save(period, format, ending) }, text);
  return h(
    ".bar",
    { role: "group", "aria-label": "Report" },
    h("span.muted", "Report of this period:"),
    button("Markdown", "markdown", "md"),
    button("CSV", "csv", "csv"),
    problem && h("span.toned.bad", { role: "alert" }, problem),
  );
}

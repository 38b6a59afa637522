// The view "Audit", which asks about a random sample and shows the estimates of `AuditReport`.

import { getJson } from "./api.js";
import { DetailView } from "./detail_panel.js";
import { createElement, formatCount, formatQuantity } from "./dom.js";
import { sendEdit } from "./edits.js";

const INTRODUCTION =
  "An audit asks for the true class of random images, and estimates the accuracy and the class counts from your " +
  "answers. At an accuracy of 90%, 100 answers give about ±6 points. Images that you have corrected are left out, " +
  "and nothing is learned from the answers until the audit ends, so neither can inflate the estimate.";

export class AuditView extends DetailView {
  tabId = "tab-audit";

  async show() {
    const { report, image_id: imageId } = await getJson("audit");
    this.renderPanel(report?.is_open ? this.#describeOpenAudit(report, imageId) : this.#describeClosedAudit(report));
  }

  handleUndo() {
    return this.show();
  }

  #describeOpenAudit(report, imageId) {
    const finish = () => this.#send("finish", {}, "Finished the audit.");
    const content = {
      actions: [{ name: "Finish and learn from the answers", keys: ["f"], onClick: finish }],
      report: createReport(report),
    };
    if (imageId === null) {
      return { ...content, title: "The audit is complete", description: "You have answered every image." };
    }
    return {
      ...content,
      title: `Random image ${formatCount(report.answer_count + 1)}: what is this?`,
      description: "A correction in another view ends the audit.",
      imageId,
      canAddClass: false,
      onAnswer: (label) => this.#send("answer", { image_id: imageId, label }, `Saved the answer ${label}.`),
    };
  }

  #describeClosedAudit(report) {
    const start = () => this.#send("start", {}, "Started an audit.");
    if (!report?.answer_count) {
      const actions = [{ name: "Start an audit", keys: ["Enter"], isPrimary: true, onClick: start }];
      return { title: "How accurate are the labels?", description: INTRODUCTION, actions };
    }
    return {
      title: "The last audit",
      description: "It measured the labels as they were when it started. They may have changed since.",
      // Enter also answers an image, and one press too many must not discard this report.
      actions: [{ name: "Start a new audit", keys: ["s"], onClick: start }],
      report: createReport(report),
    };
  }

  async #send(action, body, statusText) {
    try {
      await sendEdit(`audit/${action}`, body, { describe: () => statusText });
    } finally {
      await this.show();
    }
  }
}

function createReport(report) {
  if (report.accuracy === null) return [];
  const [estimate, low, high] = report.accuracy.map((fraction) => `${(100 * fraction).toFixed(1)}%`);
  const exclusion = report.corrected_count > 0 ? `, without the ${formatCount(report.corrected_count)} that you had labelled` : "";
  const details =
    `95% interval: ${low} to ${high}. From ${formatQuantity(report.error_count, "error")} in ` +
    `${formatQuantity(report.answer_count, "answer")}, for ${formatQuantity(report.population_size, "image")}${exclusion}.`;
  return [
    createElement("p", { className: "estimate" }, createElement("strong", {}, estimate), " accuracy"),
    createElement("p", { className: "muted" }, details),
    createCountTable(report),
  ];
}

function createCountTable(report) {
  const createRow = (tagName, cells) => createElement("tr", {}, ...cells.map((cell) => createElement(tagName, {}, cell)));
  const rows = Object.entries(report.class_counts)
    .sort(([, [firstEstimate]], [, [secondEstimate]]) => secondEstimate - firstEstimate)
    .map(([name, interval]) => {
      const [estimate, low, high] = interval.map(formatCount);
      return createRow("td", [name, formatCount(report.labelled_counts[name]), estimate, `${low} – ${high}`]);
    });
  return createElement("table", {}, createRow("th", ["Class", "Labelled", "Estimated", "95% interval"]), ...rows);
}

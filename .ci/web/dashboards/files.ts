import { blocks } from "./blocks.js";
import { dashboard } from "./dashboard.js";
import { gateways } from "./gateways.js";
import { overview } from "./overview.js";
import { pipeline } from "./pipeline.js";
import { readiness } from "./readiness.js";
import { sessions } from "./sessions.js";

/** This module runs from `.ci/web/build/dashboards`. */
export const REPOSITORY = new URL("../../../../", import.meta.url);
export const FOLDER = new URL("dashboards/", REPOSITORY);

/** Breaks lines only down to a panel's keys, so that a diff shows which part of which panel changed. */
function format(value: unknown, depth = 0): string {
  const oneLine = JSON.stringify(value);
  if (typeof value !== "object" || value === null || depth > 2 || oneLine.length < 80) return oneLine;
  const indent = "  ".repeat(depth);
  const items = Array.isArray(value)
    ? value.map((item) => format(item, depth + 1))
    : Object.entries(value).map(([key, item]) => `${JSON.stringify(key)}: ${format(item, depth + 1)}`);
  const body = `\n${items.map((item) => `${indent}  ${item}`).join(",\n")}\n${indent}`;
  return Array.isArray(value) ? `[${body}]` : `{${body}}`;
}

/** The text of each dashboard, by its file's name. */
export const FILES = new Map(
  [overview, sessions, gateways, blocks, readiness, pipeline].map((board) => [
    `${board.name}.json`,
    `${format(dashboard(board))}\n`,
  ]),
);

// What every dashboard shares: its variables, its links and its grid.

import * as grafana from "@grafana/schema";

import { DATASOURCE, type Json, type Panel } from "./panels.js";

const GRID_WIDTH = 24;

export interface Board {
  name: string;
  title: string;
  description: string;
  from: string;
  /** The collector's page on the same subject. */
  page: string;
  /** The panels of a row share its width equally. */
  rows: { height: number; panels: Panel[] }[];
}

const chosen = (value: string) => ({ text: value, value });

const VARIABLES: Json<grafana.VariableModel>[] = [
  { type: "datasource", name: "datasource", label: "Data source", query: "prometheus" },
  {
    type: "query",
    name: "team",
    label: "Team",
    datasource: DATASOURCE,
    query: "label_values(autometer_classifier_spend_usd, team)",
    refresh: grafana.VariableRefresh.onTimeRangeChanged,
    sort: grafana.VariableSort.alphabeticalAsc,
    multi: true,
    includeAll: true,
    allValue: ".*",
    current: { text: "All", value: "$__all" },
  },
  {
    type: "custom",
    name: "window",
    label: "Window",
    description: "The last 24 hours, 7 days or 30 days. Charts follow the time picker instead.",
    query: "day,week,month",
    current: chosen("week"),
    options: ["day", "week", "month"].map((window) => ({ ...chosen(window), selected: window === "week" })),
  },
  {
    type: "textbox",
    name: "collector",
    label: "Collector",
    description: "The collector's address as your browser reaches it, with no slash at the end.",
    query: "http://localhost:9480",
    current: chosen("http://localhost:9480"),
  },
];

const LINK = { tooltip: "", asDropdown: false };

export function dashboard(board: Board): Json<grafana.Dashboard> {
  const panels: Panel[] = [];
  let y = 0;
  for (const row of board.rows) {
    const w = GRID_WIDTH / row.panels.length;
    for (const [column, panel] of row.panels.entries()) {
      panels.push({ ...panel, id: panels.length + 1, gridPos: { x: column * w, y, w, h: row.height } });
    }
    y += row.height;
  }
  const usesWindow = JSON.stringify(panels).includes("$window");
  return {
    uid: `autometer-${board.name}`,
    title: `Auto mode: ${board.title}`,
    description: board.description,
    tags: ["autometer"],
    schemaVersion: 39,
    editable: true,
    graphTooltip: grafana.DashboardCursorSync.Crosshair,
    refresh: "5m",
    time: { from: board.from, to: "now" },
    links: [
      {
        ...LINK,
        type: "dashboards",
        title: "Auto mode",
        icon: "dashboard",
        tags: ["autometer"],
        includeVars: true,
        keepTime: false,
        targetBlank: false,
      },
      {
        ...LINK,
        type: "link",
        title: "Collector",
        icon: "external link",
        tags: [],
        url: `\${collector:raw}${board.page}`,
        includeVars: false,
        keepTime: false,
        targetBlank: true,
      },
    ],
    templating: { list: VARIABLES.filter((variable) => usesWindow || variable.name !== "window") },
    panels,
  };
}

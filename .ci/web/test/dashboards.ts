// The committed dashboards, as Grafana would read them.

import { readdirSync, readFileSync } from "node:fs";

import { FOLDER } from "../dashboards/files.js";

export interface Panel {
  type: string;
  title: string;
  description?: string;
  datasource: { uid: string };
  gridPos: { x: number; y: number; w: number; h: number };
  targets: { expr: string; instant?: boolean }[];
  options: object;
  fieldConfig: {
    defaults: { unit?: string; custom?: object };
    overrides: { properties: { id: string; value: unknown }[] }[];
  };
}

export interface Dashboard {
  uid: string;
  tags: string[];
  links: { type: string; tags: string[] }[];
  templating: { list: { name: string; query: string }[] };
  panels: Panel[];
}

export const committed = readdirSync(FOLDER)
  .filter((name) => name.endsWith(".json"))
  .map((name) => {
    const text = readFileSync(new URL(name, FOLDER), "utf8");
    return { name, text, dashboard: JSON.parse(text) as Dashboard };
  });

export const panels = committed.flatMap(({ name, dashboard }) =>
  dashboard.panels.map((panel) => ({ ...panel, place: `${name}: ${panel.title}` })),
);

export const queries = panels.flatMap(({ place, targets }) => targets.map(({ expr }) => ({ place, expr })));

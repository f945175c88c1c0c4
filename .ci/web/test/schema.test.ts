import assert from "node:assert/strict";
import { test } from "node:test";
import { fileURLToPath } from "node:url";

import ts from "typescript";

import { FILES } from "../dashboards/files.js";
import { committed, type Dashboard, panels } from "./dashboards.js";

const PANEL_SCHEMAS: Record<string, string> = {
  stat: "Stat",
  bargauge: "BarGauge",
  table: "Table",
  timeseries: "TimeSeries",
};

/** The schema takes any string as a unit, so a misspelt one needs this list. */
const UNITS = ["currencyUSD", "locale", "percentunit", "cps", "s", "bytes", "suffix: days"];

/** Grafana publishes its schema as types, so each part of a dashboard becomes a literal for the compiler to check. */
function asTypeScript(dashboard: Dashboard): string {
  const lines = [
    'import type * as grafana from "@grafana/schema";',
    'import type { Json } from "../dashboards/panels.js";',
    "type Sparse<T> = T extends object ? { [K in keyof T]?: Sparse<T[K]> } : T;",
  ];
  const check = (value: unknown, type: string) => lines.push(`(${JSON.stringify(value)}) satisfies ${type};`);
  check({ ...dashboard, panels: [] }, "Json<grafana.Dashboard>");
  for (const panel of dashboard.panels) {
    const name = PANEL_SCHEMAS[panel.type] ?? assert.fail(`${panel.type} is not one of the core panels in use`);
    const schema = `import("@grafana/schema/dist/esm/raw/composable/${panel.type}/panelcfg/x/${name}PanelCfg_types.gen")`;
    const checkCustom = (custom: object) => check(custom, `Sparse<Json<${schema}.FieldConfig>>`);
    check(panel, "Json<grafana.Panel>");
    check(panel.options, `Sparse<Json<${schema}.Options>>`);
    if (panel.fieldConfig.defaults.custom) checkCustom(panel.fieldConfig.defaults.custom);
    for (const { id, value } of panel.fieldConfig.overrides.flatMap((override) => override.properties)) {
      if (id.startsWith("custom.")) checkCustom({ [id.slice("custom.".length)]: value });
      else check({ [id]: value }, "Json<grafana.FieldConfig>");
    }
  }
  return lines.join("\n");
}

function schemaErrors(dashboards: Dashboard[]): string[] {
  // The files exist only in memory, at a place from which their imports resolve.
  const path = (uid: string) => fileURLToPath(new URL(`../../test/${uid}.ts`, import.meta.url));
  const sources = new Map(dashboards.map((dashboard) => [path(dashboard.uid), asTypeScript(dashboard)]));
  const options = {
    strict: true,
    skipLibCheck: true,
    types: [],
    module: ts.ModuleKind.NodeNext,
    lib: ["lib.es2023.d.ts"],
  };
  const host = ts.createCompilerHost(options);
  host.readFile = (file) => sources.get(file) ?? ts.sys.readFile(file);
  const diagnostics = ts.getPreEmitDiagnostics(ts.createProgram([...sources.keys()], options, host));
  return diagnostics.map((diagnostic) => ts.formatDiagnostic(diagnostic, host));
}

test("the committed dashboards are what `npm run dashboards` writes", () => {
  assert.deepEqual(new Map(committed.map(({ name, text }) => [name, text])), FILES);
});

test("every dashboard passes Grafana's schema", () => {
  assert.deepEqual(schemaErrors(committed.map(({ dashboard }) => dashboard)), []);
});

test("the schema check catches an unknown key and a wrong value", () => {
  const text = FILES.get("overview.json") ?? assert.fail("there is no overview");
  const spoilt = text.replace('"graphTooltip"', '"graphTip"').replace('"graphMode":"none"', '"graphMode":"nothing"');
  const errors = schemaErrors([JSON.parse(spoilt) as Dashboard]).join("");
  assert.match(errors, /graphTip/);
  assert.match(errors, /nothing/);
});

test("every panel has a unit, a description and the chosen data source, and fits the grid", () => {
  for (const { place, description, fieldConfig, datasource, gridPos } of panels) {
    assert.ok(UNITS.includes(fieldConfig.defaults.unit ?? ""), place);
    assert.match(description ?? "", /\w\.$/, place);
    assert.equal(datasource.uid, "${datasource}", place);
    assert.ok(Number.isInteger(gridPos.w), place);
  }
});

test("every dashboard defines the variables that it uses, and links to the others", () => {
  for (const { name, text, dashboard } of committed) {
    const used = new Set([...text.matchAll(/\$\{?([a-z]\w*)/g)].map(([, variable]) => variable));
    assert.deepEqual(used, new Set(dashboard.templating.list.map((variable) => variable.name)), name);
    assert.deepEqual(dashboard.tags, ["autometer"], name);
    assert.deepEqual(dashboard.links.find((link) => link.type === "dashboards")?.tags, ["autometer"], name);
  }
});

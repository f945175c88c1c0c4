// The four kinds of panel in use, with only the options that have long been stable in Grafana.

import type * as grafana from "@grafana/schema";

/** A type of Grafana's as JSON spells it: enums are their strings. */
export type Json<T> = 0 extends 1 & T
  ? unknown
  : T extends string
    ? `${T}`
    : T extends object
      ? { [K in keyof T]: Json<T[K]> }
      : T;

export type Panel = Json<grafana.Panel>;
type Defaults = Json<grafana.FieldConfig>;
type Override = Json<grafana.FieldConfigSource>["overrides"][number];

export const DATASOURCE = { type: "prometheus", uid: "${datasource}" };

const UNITS = {
  dollars: { unit: "currencyUSD", decimals: 2 },
  count: { unit: "locale", decimals: 0 },
  share: { unit: "percentunit", decimals: 1, max: 1 },
  ratio: { unit: "percentunit", decimals: 1 },
  perSecond: { unit: "cps" },
  seconds: { unit: "s" },
  bytes: { unit: "bytes" },
  days: { unit: "suffix: days", decimals: 0 },
} satisfies Record<string, Defaults>;

/** A state has one colour on every dashboard. */
const COLORS: Record<string, string> = {
  server: "green",
  billed: "orange",
  unchecked: "red",
  ready: "green",
  will_break: "orange",
  broken: "red",
  unknown: "gray",
  alive: "green",
  behind: "orange",
  silent: "gray",
  ok: "green",
  invalid: "yellow",
  denied: "purple",
  limited: "orange",
  unavailable: "red",
  Served: "green",
  Failed: "red",
};

interface Spec {
  title: string;
  description: string;
  unit: keyof typeof UNITS;
  /** One query, or several under their names. */
  query: string | Record<string, string>;
  /** What to show when no series matches. */
  empty?: string;
}

interface Split extends Spec {
  /** The label that names each series. */
  by?: string;
}

function panel(type: string, spec: Split, target: object, defaults: Defaults, overrides: Override[] = []): Panel {
  const queries =
    typeof spec.query === "string" ? { [spec.by ? `{{${spec.by}}}` : spec.title]: spec.query } : spec.query;
  const followsTeam = Object.values(queries).some((query) => query.includes("$team"));
  return {
    type,
    title: spec.title,
    description: followsTeam ? spec.description : `${spec.description} Covers all teams: the metric has no team label.`,
    datasource: DATASOURCE,
    targets: Object.entries(queries).map(([legendFormat, expr], index) => ({
      refId: String.fromCharCode("A".charCodeAt(0) + index),
      expr,
      legendFormat,
      ...target,
    })),
    fieldConfig: { defaults: { ...UNITS[spec.unit], noValue: spec.empty, ...defaults }, overrides },
  };
}

function override(field: string, properties: Record<string, unknown>): Override {
  return {
    matcher: { id: "byName", options: field },
    properties: Object.entries(properties).map(([id, value]) => ({ id, value })),
  };
}

const fixed = (color: string) => ({ mode: "fixed", fixedColor: color }) as const;
const INSTANT = { instant: true, range: false };
const LATEST = { calcs: ["lastNotNull"], values: false };

/** `colors` gives the lowest values' colour, then each bound with the colour from there up. */
export function stat(spec: Spec & { colors?: [string, ...[number, string][]] }): Panel {
  const [lowest, ...bounds] = spec.colors ?? ["text"];
  const steps = [{ value: null, color: lowest }, ...bounds.map(([value, color]) => ({ value, color }))];
  return {
    ...panel("stat", spec, INSTANT, { color: { mode: "thresholds" }, thresholds: { mode: "absolute", steps } }),
    options: {
      reduceOptions: LATEST,
      colorMode: "value",
      graphMode: "none",
      textMode: "value",
      text: { valueSize: 40 },
    },
  };
}

export function bars(spec: Split & { color?: string }): Panel {
  // Without a display name, Grafana leaves a lone bar unnamed.
  const displayName = spec.by && `\${__field.labels.${spec.by}}`;
  return {
    ...panel("bargauge", spec, INSTANT, { min: 0, color: fixed(spec.color ?? "blue"), displayName }),
    options: {
      reduceOptions: LATEST,
      orientation: "horizontal",
      displayMode: "basic",
      valueMode: "text",
      namePlacement: "left",
      showUnfilled: true,
      sizing: "manual",
      minVizHeight: 16,
      maxVizHeight: 28,
      // Grafana makes room for names as if they were 12 pixels high, and goes by their count of letters.
      text: { titleSize: 11, valueSize: 14 },
    },
  };
}

/** `states` are the series that take their colours from `COLORS`. */
export function chart(spec: Split & { stacked?: boolean; states?: string[] }): Panel {
  // A stack has no lines, since a series at 0 would draw its own along the top of the one below.
  const custom = spec.stacked
    ? { lineWidth: 0, fillOpacity: 70, showPoints: "never", stacking: { mode: "normal", group: "A" } }
    : { lineWidth: 2, fillOpacity: 0, showPoints: "never" };
  const overrides = spec.states?.map((state) => override(state, { color: fixed(COLORS[state] ?? "text") }));
  // A line that stays at 0 would otherwise get an axis up to 100.
  const axisSoftMax = { count: 5, bytes: 1024, ratio: 0.01 }[spec.unit as string] ?? 1;
  const defaults: Defaults = { min: 0, color: { mode: "palette-classic" }, custom: { ...custom, axisSoftMax } };
  return {
    ...panel("timeseries", spec, { range: true }, defaults, overrides),
    options: {
      legend: {
        showLegend: spec.by !== undefined || typeof spec.query !== "string",
        displayMode: "list",
        placement: "bottom",
        calcs: [],
      },
      tooltip: { mode: "multi", sort: "desc" },
    },
  };
}

interface TableSpec extends Spec {
  /** The heading of each label, in order, and of `Value`. */
  columns: Record<string, string> & { Value: string };
  /** Shows the value as a number with no bar. */
  plain?: boolean;
}

export function table(spec: TableSpec): Panel {
  const { Value: value, session_id: session, state, status } = spec.columns;
  const bar = {
    min: 0,
    color: fixed("blue"),
    "custom.cellOptions": { type: "gauge", mode: "basic", valueDisplayMode: "text" },
  };
  const overrides = [override(value, spec.plain ? { "custom.width": 90 } : bar)];
  if (session) {
    const url = "${collector:raw}/sessions/${__value.raw:percentencode}";
    const links = [{ title: "Open this session's tree and timeline", url, targetBlank: true }];
    overrides.push(override(session, { links, "custom.width": 350 }));
  }
  const verdict = state ?? status;
  if (verdict) {
    const verdicts = state ? ["server", "billed", "unchecked"] : ["ready", "will_break", "broken"];
    const options = Object.fromEntries(verdicts.map((name) => [name, { color: COLORS[name] }]));
    const mappings = [{ type: "value", options }];
    overrides.push(override(verdict, { mappings, "custom.cellOptions": { type: "color-text" }, "custom.width": 110 }));
  }
  // A unit on every column would turn a project called 2024 into a sum of money.
  const labels = Object.values(spec.columns).filter((heading) => heading !== value);
  overrides.push({
    matcher: { id: "byNames", options: { names: labels } },
    properties: [{ id: "unit", value: "string" }],
  });
  const organize = {
    excludeByName: { Time: true, window: true },
    indexByName: Object.fromEntries(Object.keys(spec.columns).map((label, index) => [label, index])),
    renameByName: spec.columns,
  };
  return {
    ...panel("table", spec, { ...INSTANT, format: "table" }, { color: fixed("text") }, overrides),
    transformations: [{ id: "organize", options: organize }],
    options: { showHeader: true, cellHeight: "sm", sortBy: [{ displayName: value, desc: true }] },
  };
}

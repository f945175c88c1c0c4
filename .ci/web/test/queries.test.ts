import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { after, before, test } from "node:test";

import { REPOSITORY } from "../dashboards/files.js";
import { panels, queries } from "./dashboards.js";
import { Prometheus, RULES, type Sample } from "./prometheus.js";
import { Demo, eventually, Sandbox } from "./sandbox.js";

const WINDOWS = [
  { window: "day", span: "24h", title: "24 hours" },
  { window: "week", span: "7d", title: "7 days" },
  { window: "month", span: "30d", title: "30 days" },
];
const PER_REPLICA = /autometer_(collector_|build_info)/;

const sandbox = new Sandbox();
let demo: Demo;
let prometheus: Prometheus;

before(async () => {
  demo = await Demo.start(sandbox);
  prometheus = await Prometheus.start(sandbox, demo);
});
after(() => sandbox.close());

function ask(expr: string, { team = ".*", window = "week" } = {}): Promise<Sample[]> {
  return prometheus.query(
    expr
      .replaceAll("$team", team)
      .replaceAll("$window", window)
      .replace(/\$__\w+/g, "1h"),
  );
}

const hasData = (samples: Sample[]) => samples.length > 0 && samples.every(({ value }) => Number.isFinite(value));
const total = (samples: Sample[]) => samples.reduce((sum, { value }) => sum + value, 0);

function queryOf(place: string): string {
  return queries.find((query) => query.place === place)?.expr ?? assert.fail(`there is no panel ${place}`);
}

/** The demo gains a session every 30 seconds, which the API shows a scrape sooner than Prometheus. */
function agrees(place: string, variables: Parameters<typeof ask>[1], expected: () => Promise<number>): Promise<void> {
  return eventually(15, async () => {
    const [shown, wanted] = [total(await ask(queryOf(place), variables)), await expected()];
    assert.ok(Math.abs(shown - wanted) < 1e-6, `${place} shows ${shown}, and the API has ${wanted}`);
  });
}

async function spend(parameters: string) {
  interface Total {
    classifier: { cost_usd: number; estimated_usd: number };
    blocks: number;
    refused_actions: number;
    overhead_ratio: number;
  }
  return (JSON.parse(await demo.get(`/api/v1/spend?${parameters}`)) as { total: Total }).total;
}

test("promtool finds nothing wrong with a scrape", async () => {
  assert.deepEqual(sandbox.run("promtool", ["check", "metrics"], await demo.get("/metrics")), {
    status: 0,
    output: "",
  });
});

test("every query returns numbers for all teams", async () => {
  for (const { place, expr } of queries) assert.ok(hasData(await ask(expr)), place);
});

test("every query returns numbers for one team", async () => {
  // No one team of the demo both pays for checks and loses work every day.
  const teams = ["data", "platform", "support"];
  for (const { place, expr } of queries) {
    const answers = await Promise.all(teams.map((team) => ask(expr, { team })));
    assert.ok(answers.some(hasData), place);
  }
});

test("a panel follows the team filter or says that it does not", async () => {
  for (const { place, description = "", targets } of panels) {
    for (const { expr } of targets) {
      assert.equal(hasData(await ask(expr, { team: "nobody" })), description.includes("Covers all teams"), place);
    }
  }
});

test("a second replica changes no figure but the replicas' own", async () => {
  for (const { place, expr } of queries.filter((query) => !PER_REPLICA.test(query.expr))) {
    const ofOneReplica = expr.replace(/(autometer_\w+)(?:\{([^}]*)\})?/g, '$1{instance="a", $2}');
    await eventually(10, async () => {
      const [one, both] = await Promise.all([ask(ofOneReplica), ask(expr)]);
      assert.equal(both.length, one.length, place);
      // The replicas are scraped at different moments, so their rates differ a little.
      assert.ok(Math.abs(total(both) - total(one)) <= 0.05 * total(one), place);
    });
  }
});

test("taking the maximum over replicas merges no other series", async () => {
  for (const { place, expr } of queries) {
    for (const [, kept = "", metric = ""] of expr.matchAll(/max(?: by \(([^)]*)\) )?\((?:\w+\()?(autometer_\w+)/g)) {
      const labels = await prometheus.api<string[]>("labels", { "match[]": metric });
      const own = labels.filter((label) => !["__name__", "job", "instance"].includes(label));
      assert.deepEqual(kept.split(", ").filter(Boolean).sort(), own, place);
    }
  }
});

for (const { window, span, title } of WINDOWS) {
  test(`the headline figures agree with the spend API over ${span}`, async () => {
    const fleet = () => spend(`window=${span}`);
    assert.ok((await fleet()).classifier.cost_usd > 0);
    const headline = `overview.json: Checks cost, last ${title}`;
    await agrees(headline, {}, async () => (await fleet()).classifier.cost_usd);
    await agrees(headline, { team: "data" }, async () => (await spend(`window=${span}&team=data`)).classifier.cost_usd);
    await agrees("overview.json: Overhead, last $window", { window }, async () => (await fleet()).overhead_ratio);
    await agrees(
      "overview.json: Estimated cost, last $window",
      { window },
      async () => (await fleet()).classifier.estimated_usd,
    );
    // Work is lost whoever pays.
    const onAnyPlan = () => spend(`window=${span}&charged=all`);
    await agrees("blocks.json: Blocks, last $window", { window }, async () => (await onAnyPlan()).blocks);
    await agrees(
      "blocks.json: Actions refused, last $window",
      { window },
      async () => (await onAnyPlan()).refused_actions,
    );
  });
}

test("the time left agrees with the readiness API", async () => {
  await eventually(5, async () => {
    const { days_left } = JSON.parse(await demo.get("/api/v1/readiness")) as { days_left: number };
    assert.equal(total(await ask(queryOf("readiness.json: Time left"))), Math.max(days_left, 0));
  });
});

test("each row of a ranking links to its session's page", async () => {
  const rankings = panels.filter(({ place, type }) => place.startsWith("sessions.json") && type === "table");
  assert.equal(rankings.length, 3);
  for (const { place, fieldConfig } of rankings) {
    const links = fieldConfig.overrides.flatMap(({ properties }) => properties).find(({ id }) => id === "links");
    const [{ url }] = links?.value as [{ url: string }];
    for (const { labels } of await ask(queryOf(place))) {
      const id = labels.session_id ?? assert.fail(place);
      const path = url.replace("${collector:raw}", "").replace("${__value.raw:percentencode}", id);
      assert.ok((await demo.get(path)).includes(id), place);
    }
  }
});

test("the rules pass their own tests", () => {
  const { status, output } = sandbox.run("promtool", ["test", "rules", RULES.replace(/yaml$/, "test.yaml")]);
  assert.equal(status, 0, output);
});

test("the rules evaluate, and read only metrics that exist", async () => {
  await eventually(15, async () => {
    type Rules = { groups: { rules: { name: string; query: string; health: string }[] }[] };
    const rules = (await prometheus.api<Rules>("rules")).groups.flatMap((group) => group.rules);
    const existing = await prometheus.api<string[]>("label/__name__/values");
    assert.notEqual(rules.length, 0);
    for (const { name, query, health } of rules) {
      assert.equal(health, "ok", name);
      for (const [metric] of query.matchAll(/[\w:]*autometer_[\w:]+/g)) assert.ok(existing.includes(metric), metric);
    }
  });
});

test("every alert has a runbook and a case in which it fires", () => {
  const found = (path: string, pattern: RegExp) =>
    new Set([...readFileSync(new URL(path, REPOSITORY), "utf8").matchAll(pattern)].map(([, name]) => name));
  const alerts = found("deploy/prometheus/rules.yaml", /- alert: (\w+)/g);
  assert.deepEqual(found("docs/alerts.md", /^### (\w+)/gm), alerts);
  assert.deepEqual(found("deploy/prometheus/rules.test.yaml", /alertname: (\w+)\s+exp_alerts/g), alerts);
});

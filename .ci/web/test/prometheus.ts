// A real Prometheus that scrapes the demo fleet twice, as replicas `a` and `b`.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

import { REPOSITORY } from "../dashboards/files.js";
import { type Demo, eventually, freePort, onPath, type Sandbox } from "./sandbox.js";

export const RULES = fileURLToPath(new URL("deploy/prometheus/rules.yaml", REPOSITORY));
const REPLICAS = ["a", "b"];

export interface Sample {
  labels: Record<string, string>;
  value: number;
}

/** Every counter at 0, ten minutes ago. Without it a test this short would see nothing rise. */
function countersAtZero(scrape: string): string {
  const then = Math.floor(Date.now() / 1000) - 600;
  const counters = [...scrape.matchAll(/^(\w+_(?:total|sum|count))(?:\{(.*)\})? /gm)];
  const lines = counters.flatMap(([, name = "", labels]) =>
    REPLICAS.map(
      (replica) => `${name}{job="autometer",instance="${replica}"${labels ? `,${labels}` : ""}} 0 ${then}\n`,
    ),
  );
  return `${lines.join("")}# EOF\n`;
}

export class Prometheus {
  private constructor(readonly origin: string) {}

  static async start(sandbox: Sandbox, demo: Demo): Promise<Prometheus> {
    const inHome = (name: string) => join(sandbox.home, name);
    writeFileSync(inHome("history"), countersAtZero(await demo.get("/metrics")));
    const backfill = sandbox.run("promtool", [
      "tsdb",
      "create-blocks-from",
      "openmetrics",
      inHome("history"),
      inHome("data"),
    ]);
    assert.equal(backfill.status, 0, backfill.output);

    const job = {
      job_name: "autometer",
      authorization: { credentials: demo.token },
      static_configs: REPLICAS.map((instance) => ({ targets: [new URL(demo.origin).host], labels: { instance } })),
    };
    const config = {
      global: { scrape_interval: "2s", evaluation_interval: "2s" },
      rule_files: [RULES],
      scrape_configs: [job],
    };
    writeFileSync(inHome("prometheus.yaml"), JSON.stringify(config));
    const address = `127.0.0.1:${await freePort()}`;
    const args = ["--config.file=prometheus.yaml", "--storage.tsdb.path=data", `--web.listen-address=${address}`];
    await sandbox.start(onPath("prometheus"), args, /Server is ready/);

    const prometheus = new Prometheus(`http://${address}`);
    await eventually(60, async () => {
      assert.equal((await prometheus.query("sum_over_time(up[1m]) >= 2")).length, REPLICAS.length, "both are scraped");
    });
    return prometheus;
  }

  async api<T>(path: string, parameters: Record<string, string> = {}): Promise<T> {
    const response = await fetch(`${this.origin}/api/v1/${path}?${new URLSearchParams(parameters).toString()}`);
    const reply = (await response.json()) as { data: T; error?: string };
    assert.equal(reply.error, undefined, JSON.stringify(parameters));
    return reply.data;
  }

  async query(query: string): Promise<Sample[]> {
    type Vector = { result: { metric: Record<string, string>; value: [number, string] }[] };
    const { result } = await this.api<Vector>("query", { query });
    return result.map(({ metric, value }) => ({ labels: metric, value: Number(value[1]) }));
  }
}

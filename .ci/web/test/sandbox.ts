// Real programs with a scratch home, no inherited settings and free loopback ports.

import assert from "node:assert/strict";
import { type ChildProcess, spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdtempSync, rmSync } from "node:fs";
import { type AddressInfo, createServer } from "node:net";
import { tmpdir } from "node:os";
import { delimiter, join, resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

export function onPath(...names: string[]): string {
  const folders = (process.env.PATH ?? "").split(delimiter);
  const candidates = names.flatMap((name) => folders.map((folder) => join(folder, name)));
  return candidates.find((path) => existsSync(path)) ?? assert.fail(`install ${names.join(" or ")}: it is not on PATH`);
}

export async function freePort(): Promise<number> {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address() as AddressInfo;
  await once(server.close(), "close");
  return port;
}

/** Tries until `attempt` stops throwing, and throws its last error when the time is up. */
export async function eventually<T>(seconds: number, attempt: () => T | Promise<T>): Promise<T> {
  const deadline = Date.now() + seconds * 1000;
  for (;;) {
    try {
      return await attempt();
    } catch (error) {
      if (Date.now() > deadline) throw error;
      await sleep(250);
    }
  }
}

export class Sandbox {
  readonly home = mkdtempSync(join(tmpdir(), "autometer-web-"));
  readonly env = { HOME: this.home, TMPDIR: this.home, PATH: process.env.PATH ?? "" };
  readonly #children: ChildProcess[] = [];

  run(program: string, args: string[], input = ""): { status: number | null; output: string } {
    const { status, stdout, stderr } = spawnSync(onPath(program), args, { env: this.env, input, encoding: "utf8" });
    return { status, output: stdout + stderr };
  }

  /** Leaves the program running, and gives the first match of `ready` in its output. */
  start(path: string, args: string[], ready: RegExp): Promise<RegExpExecArray> {
    const child = spawn(path, args, { env: this.env, cwd: this.home, stdio: ["ignore", "pipe", "pipe"] });
    this.#children.push(child);
    let output = "";
    return new Promise((isReady, failed) => {
      const fail = (what: string) => {
        failed(new Error(`${path} ${what}:\n${output}`));
      };
      const read = (chunk: Buffer) => {
        output += chunk.toString();
        const match = ready.exec(output);
        if (match) isReady(match);
      };
      child.stdout.on("data", read);
      child.stderr.on("data", read);
      child.on("error", failed).on("close", fail.bind(null, "ended"));
      setTimeout(fail, 240_000, "did not get ready").unref();
    });
  }

  async close(): Promise<void> {
    for (const child of this.#children) {
      if (child.kill("SIGKILL")) await once(child, "exit");
    }
    rmSync(this.home, { recursive: true, force: true });
  }
}

export class Demo {
  private constructor(
    readonly origin: string,
    readonly token: string,
  ) {}

  static async start(sandbox: Sandbox): Promise<Demo> {
    const binary = resolve(process.env.AUTOMETER ?? assert.fail("set AUTOMETER to the path of the autometer binary"));
    const args = ["up", "--demo", "--listen", "127.0.0.1:0"];
    const [, origin = "", token = ""] = await sandbox.start(binary, args, /(http:\S+)\/signin\?token=(\w+)\s/);
    const demo = new Demo(origin, token);
    // On a slow machine the month of history is still being folded when the link is printed.
    await eventually(120, async () => {
      assert.match(await demo.get("/metrics"), /^autometer_inbox_batches 0/m);
    });
    return demo;
  }

  async get(path: string): Promise<string> {
    const response = await fetch(this.origin + path, { headers: { authorization: `Bearer ${this.token}` } });
    assert.equal(response.status, 200, path);
    return response.text();
  }
}

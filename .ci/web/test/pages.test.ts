import assert from "node:assert/strict";
import { after, before, test } from "node:test";

import { type Browser, chromium } from "playwright-core";

import { Demo, onPath, Sandbox } from "./sandbox.js";

const sandbox = new Sandbox();
let demo: Demo;
let browser: Browser | undefined;

before(async () => {
  browser = await chromium.launch({ executablePath: onPath("chromium", "chromium-browser"), env: sandbox.env });
  demo = await Demo.start(sandbox);
});
after(async () => {
  await browser?.close();
  await sandbox.close();
});

test("a visitor signs in and walks from the overview to a session", async (walk) => {
  assert.ok(browser);
  const page = await browser.newPage();
  const origins = new Set<string>();
  const problems: string[] = [];
  page.on("request", (request) => origins.add(new URL(request.url()).origin));
  page.on("pageerror", (error) => problems.push(error.message));
  // Chromium reports whatever the content security policy blocks here.
  page.on("console", (message) => {
    const isSignInStatus = message.text().includes("status of 401") && message.location().url === `${demo.origin}/`;
    if (["error", "warning"].includes(message.type()) && !isSignInStatus)
      problems.push(`${page.url()}: ${message.text()}`);
  });
  const heading = () => page.getByRole("heading", { level: 1 }).innerText();
  const follow = async (name: string) => {
    await page.getByRole("link", { name, exact: true }).click();
    await page.waitForLoadState();
  };

  await walk.test("a stranger sees only the sign-in form", async () => {
    assert.equal((await page.goto(demo.origin))?.status(), 401);
    assert.equal(await heading(), "Sign in");
    assert.equal(await page.getByRole("link").count(), 0);
  });

  await walk.test("the token opens the overview, which is marked as a demo", async () => {
    await page.getByLabel("Read token").fill(demo.token);
    const [response] = await Promise.all([
      page.waitForResponse((reply) => reply.url() === `${demo.origin}/` && reply.ok()),
      page.getByRole("button", { name: "Sign in" }).click(),
    ]);
    await page.waitForURL(`${demo.origin}/`);
    assert.match(await heading(), /^Checks cost ~?\$[\d,.]+/);
    assert.ok(await page.getByText("Demo data").isVisible());
    assert.match((await response.headerValue("content-security-policy")) ?? "", /default-src 'none'/);
  });

  let leader = { id: "", subagents: 0 };
  await walk.test("the ranking by fan-out has the widest session first", async () => {
    await follow("All sessions");
    await follow("Fan-out");
    const column = (await page.locator("th").allTextContents()).indexOf("Subagents") + 1;
    const subagents = (await page.locator(`td:nth-child(${column})`).allInnerTexts()).map(Number);
    leader = { id: await page.locator("td a").first().innerText(), subagents: subagents[0] ?? 0 };
    assert.ok(leader.subagents >= 10);
    assert.deepEqual(
      subagents,
      subagents.toSorted((a, b) => b - a),
    );
  });

  await walk.test("its page has every subagent in the tree, and a timeline", async () => {
    await follow(leader.id);
    assert.ok(page.url().startsWith(`${demo.origin}/sessions/${leader.id}`));
    assert.equal(await page.locator("#tree tr:has(td)").count(), leader.subagents + 1);
    assert.match(await page.locator("#timeline").innerText(), /The session is (server|billed|unchecked)/);
  });

  await walk.test("the readiness and agents pages list the fleet", async () => {
    for (const section of ["Readiness", "Agents"]) {
      await follow(section);
      assert.ok((await page.title()).startsWith(section));
      assert.notEqual(await page.locator("td").count(), 0);
    }
  });

  await walk.test("nothing was blocked, went wrong or left the collector's origin", () => {
    assert.deepEqual(problems, []);
    assert.deepEqual([...origins], [demo.origin]);
  });
});

// Queries that count each series once however many replicas export it, and that follow the team filter.

/** Each metric's own labels. Any other label on a series tells replicas apart. */
const LABELS = {
  agent_forwarding_drops: ["team"],
  agent_set_aside_events: ["team"],
  agent_spool_bytes: ["team"],
  agent_unreadable_lines: ["team"],
  agents: ["team", "status"],
  blocks_total: ["team", "category"],
  cause_spend_usd: ["window", "team", "cause"],
  checks_total: ["team", "judge", "verdict"],
  classifier_cost_usd_total: ["team", "model"],
  classifier_failures_total: ["team"],
  classifier_latency_seconds_count: ["model"],
  classifier_latency_seconds_sum: ["model"],
  classifier_requests_total: ["team", "model"],
  classifier_spend_estimated_usd: ["window", "team"],
  classifier_spend_plan_unknown_usd: ["window", "team"],
  classifier_spend_usd: ["window", "team"],
  drift_total: ["kind"],
  events_refused_total: ["reason"],
  fanout_sessions: ["window", "team", "subagents"],
  gateway_checks_total: ["gateway", "judge"],
  gateway_sessions: ["window", "team", "gateway", "state"],
  gateway_spend_usd: ["window", "team", "gateway"],
  model_spend_usd: ["window", "team"],
  readiness_at_stake_usd: ["team"],
  readiness_gateways: ["gateway", "status"],
  readiness_machines: ["team", "status"],
  recent_blocks: ["window", "team"],
  recent_refused_actions: ["window", "team"],
  refused_actions_total: ["team"],
  sessions: ["window", "team", "state", "cause"],
  sessions_near_threshold: ["team"],
  sessions_on_untested_release: ["team"],
  thresholds_tripped_total: ["team", "threshold", "headless"],
  top_session_classifier_usd: ["window", "session_id", "team", "project", "state"],
  top_session_overhead_ratio: ["window", "session_id", "team", "project", "state"],
  top_session_subagents: ["window", "session_id", "team", "project", "state"],
  unpriced_tokens: ["window", "team"],
} as const;

type Metric = keyof typeof LABELS;

/** A value with a `|` is a choice of values. */
type Where<M extends Metric> = Partial<Record<(typeof LABELS)[M][number], string>>;

function selector<M extends Metric>(metric: M, where: Where<M>): string {
  const labels: readonly string[] = LABELS[metric];
  const given = Object.entries(where as Record<string, string>);
  const matchers = given.map(([label, value]) => `${label}${value.includes("|") ? "=~" : "="}"${value}"`);
  if (labels.includes("team")) matchers.push('team=~"$team"');
  return `autometer_${metric}${matchers.length > 0 ? `{${matchers.join(", ")}}` : ""}`;
}

function acrossReplicas(pick: "max" | "min", metric: Metric, query: string): string {
  return `${pick} by (${LABELS[metric].join(", ")}) (${query})`;
}

/** A gauge. One that has windows follows the window variable unless `where` names one. */
export function gauge<M extends Metric>(metric: M, where: Where<M> = {}): string {
  const labels: readonly string[] = LABELS[metric];
  const window = labels.includes("window") ? { window: "$window" } : {};
  return acrossReplicas("max", metric, selector(metric, { ...window, ...where }));
}

/** A counter's rise in the hour before each point. */
export function hourly<M extends Metric>(metric: M, where: Where<M> = {}): string {
  return acrossReplicas("max", metric, `increase(${selector(metric, where)}[1h])`);
}

/** A counter's rise in the time range. `increase` would see only one replica's lifetime of a range with a rollout in it. */
export function inRange<M extends Metric>(metric: M, where: Where<M> = {}): string {
  const extreme = (pick: "max" | "min") =>
    acrossReplicas(pick, metric, `${pick}_over_time(${selector(metric, where)}[$__range])`);
  return `${extreme("max")} - ${extreme("min")}`;
}

export function sum(query: string, by?: string): string {
  return by === undefined ? `sum(${query})` : `sum by (${by}) (${query})`;
}

/** Has no value where the whole is 0. */
export function share(part: string, whole: string, by?: string): string {
  return `${sum(part, by)} / (${sum(whole, by)} > 0)`;
}

export function topTen(query: string, by: string): string {
  return `sort_desc(topk(10, ${sum(query, by)} > 0))`;
}

-- One schema for SQLite and Postgres. The store replaces two comments that have no common spelling:
-- "serial" with an auto-numbered key, and "clustered" with SQLite's WITHOUT ROWID.
-- Times are milliseconds since 1970, money is nano-dollars, and '' stands for "not known".

CREATE TABLE tokens (
    hash TEXT PRIMARY KEY,
    name TEXT NOT NULL,
    scope TEXT NOT NULL,
    team TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    revoked_at BIGINT NOT NULL
);
CREATE UNIQUE INDEX tokens_live_name ON tokens (name) WHERE revoked_at = 0;

-- Batches that were acknowledged and are not yet folded.
CREATE TABLE inbox (
    id /* serial */,
    received_at BIGINT NOT NULL,
    team TEXT NOT NULL,
    weight BIGINT NOT NULL,
    batch BYTEA NOT NULL
);

-- One row. Every round of folding raises the revision, and fails if another collector got there first.
CREATE TABLE progress (
    revision BIGINT NOT NULL,
    folder BIGINT NOT NULL,
    folded_at BIGINT NOT NULL,
    last_number BIGINT NOT NULL,
    settings BIGINT NOT NULL,
    refold_below BIGINT NOT NULL
);
INSERT INTO progress VALUES (0, 0, 0, 0, 0, 0);

CREATE TABLE sessions (
    number BIGINT NOT NULL,
    id TEXT NOT NULL,
    owner TEXT NOT NULL,
    chunk_count BIGINT NOT NULL,
    received_at BIGINT NOT NULL,
    history_before BIGINT NOT NULL,
    expired BIGINT NOT NULL,
    revision BIGINT NOT NULL,
    started_at BIGINT NOT NULL,
    ended_at BIGINT NOT NULL,
    cost BIGINT NOT NULL,
    overhead BIGINT NOT NULL,
    fanout BIGINT NOT NULL,
    team TEXT NOT NULL,
    "user" TEXT NOT NULL,
    host TEXT NOT NULL,
    project TEXT NOT NULL,
    job TEXT NOT NULL,
    gateway TEXT NOT NULL,
    provider TEXT NOT NULL,
    client_version TEXT NOT NULL,
    headless TEXT NOT NULL,
    state TEXT NOT NULL,
    cause TEXT NOT NULL,
    charged TEXT NOT NULL,
    model TEXT NOT NULL,
    counted BYTEA NOT NULL,
    summary BYTEA NOT NULL,
    PRIMARY KEY (number)
);
CREATE UNIQUE INDEX sessions_id ON sessions (id);
CREATE INDEX sessions_revision ON sessions (revision, number);
CREATE INDEX sessions_to_expire ON sessions (received_at) WHERE expired = 0;
-- A ranking walks one of these and tests the window without reading the row.
CREATE INDEX sessions_by_cost ON sessions (cost, number, ended_at, started_at, charged, team);
CREATE INDEX sessions_by_overhead ON sessions (overhead, number, ended_at, started_at, charged, team);
CREATE INDEX sessions_by_fanout ON sessions (fanout, number, ended_at, started_at, charged, team);
CREATE INDEX sessions_by_end ON sessions (ended_at, number, started_at, charged, team);
-- One person has so few of the sessions that a walk would pass nearly all of them.
CREATE INDEX sessions_of_user ON sessions ("user");
CREATE INDEX sessions_of_host ON sessions (host);

-- A session's events, as they arrived. Sessions are numbered in order, so new rows land together.
CREATE TABLE chunks (
    session BIGINT NOT NULL,
    position BIGINT NOT NULL,
    received_at BIGINT NOT NULL,
    events BYTEA NOT NULL,
    PRIMARY KEY (session, position)
);

-- Events for one team's session that came with another team's token.
CREATE TABLE set_aside (
    id /* serial */,
    session TEXT NOT NULL,
    team TEXT NOT NULL,
    received_at BIGINT NOT NULL,
    events BYTEA NOT NULL
);

-- How a fork finds its parent.
CREATE TABLE links (
    link BIGINT NOT NULL,
    offered BIGINT NOT NULL,
    session BIGINT NOT NULL,
    PRIMARY KEY (link, offered, session)
) /* clustered */;

-- Sums over sessions. A tier is a set of labels at one span of time; its other labels are ''.
CREATE TABLE rollups (
    tier BIGINT NOT NULL,
    bucket BIGINT NOT NULL,
    id BIGINT NOT NULL,
    team TEXT NOT NULL,
    "user" TEXT NOT NULL,
    host TEXT NOT NULL,
    project TEXT NOT NULL,
    job TEXT NOT NULL,
    gateway TEXT NOT NULL,
    provider TEXT NOT NULL,
    client_version TEXT NOT NULL,
    headless TEXT NOT NULL,
    state TEXT NOT NULL,
    cause TEXT NOT NULL,
    charged TEXT NOT NULL,
    model TEXT NOT NULL,
    agent_type TEXT NOT NULL,
    lines BIGINT NOT NULL,
    classifier_requests BIGINT NOT NULL,
    classifier_input BIGINT NOT NULL,
    classifier_cache_write_short BIGINT NOT NULL,
    classifier_cache_write_long BIGINT NOT NULL,
    classifier_cache_read BIGINT NOT NULL,
    classifier_output BIGINT NOT NULL,
    classifier_cost BIGINT NOT NULL,
    classifier_estimated BIGINT NOT NULL,
    classifier_low BIGINT NOT NULL,
    classifier_high BIGINT NOT NULL,
    classifier_unpriced_tokens BIGINT NOT NULL,
    model_requests BIGINT NOT NULL,
    model_input BIGINT NOT NULL,
    model_cache_write_short BIGINT NOT NULL,
    model_cache_write_long BIGINT NOT NULL,
    model_cache_read BIGINT NOT NULL,
    model_output BIGINT NOT NULL,
    model_cost BIGINT NOT NULL,
    model_estimated BIGINT NOT NULL,
    model_unpriced_tokens BIGINT NOT NULL,
    server_checks BIGINT NOT NULL,
    billed_checks BIGINT NOT NULL,
    unchecked_actions BIGINT NOT NULL,
    blocks BIGINT NOT NULL,
    refused_actions BIGINT NOT NULL,
    subagents BIGINT NOT NULL,
    sessions BIGINT NOT NULL,
    PRIMARY KEY (tier, bucket, id)
) /* clustered */;
CREATE INDEX rollups_emptied ON rollups (lines) WHERE lines = 0;

CREATE TABLE counters (
    family TEXT NOT NULL,
    scope TEXT NOT NULL,
    detail TEXT NOT NULL,
    variant TEXT NOT NULL,
    value BIGINT NOT NULL,
    PRIMARY KEY (family, scope, detail, variant)
) /* clustered */;

-- The label values that have a series of their own. All others are counted under 'other'.
CREATE TABLE series_labels (
    kind TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (kind, value)
);

CREATE TABLE agents (
    token_team TEXT NOT NULL,
    id TEXT NOT NULL,
    team TEXT NOT NULL,
    host TEXT NOT NULL,
    "user" TEXT NOT NULL,
    version TEXT NOT NULL,
    seen_at BIGINT NOT NULL,
    resident BIGINT NOT NULL,
    spooled_bytes BIGINT NOT NULL,
    behind_seconds BIGINT NOT NULL,
    unreadable_lines BIGINT NOT NULL,
    set_aside BIGINT NOT NULL,
    forwarding_drops BIGINT NOT NULL,
    PRIMARY KEY (token_team, id)
) /* clustered */;

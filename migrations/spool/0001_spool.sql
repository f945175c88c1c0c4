-- The agent's spool. It holds no path, only hashes of paths.

-- One row.
CREATE TABLE agent (
    id TEXT NOT NULL,
    history_before INTEGER NOT NULL,
    unreadable_lines INTEGER NOT NULL,
    set_aside INTEGER NOT NULL
);

-- Chunks of events that the collector has not acknowledged, as a CBOR list.
CREATE TABLE entries (
    id INTEGER PRIMARY KEY,
    spooled_at INTEGER NOT NULL,
    checksum INTEGER NOT NULL,
    chunks BLOB NOT NULL
);

-- Events that the collector rejected. They are tried again each time the agent starts.
CREATE TABLE rejected (
    id INTEGER PRIMARY KEY,
    spooled_at INTEGER NOT NULL,
    checksum INTEGER NOT NULL,
    chunks BLOB NOT NULL
);

-- How far each transcript has been read.
CREATE TABLE positions (
    file INTEGER PRIMARY KEY,
    stamp INTEGER NOT NULL,
    position BLOB NOT NULL
);

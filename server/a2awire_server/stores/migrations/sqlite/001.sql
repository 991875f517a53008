-- A released migration never changes. States are TaskState numbers: 1 and 2 are running, and
-- 3, 4, 5 and 7 are terminal.

CREATE TABLE a2awire_tasks (
    id TEXT PRIMARY KEY NOT NULL,
    tenant TEXT NOT NULL,
    caller TEXT NOT NULL,
    context_id TEXT NOT NULL,
    state INTEGER NOT NULL CHECK (state BETWEEN 1 AND 8),
    updated INTEGER NOT NULL, -- the time of the status, in microseconds
    seq INTEGER NOT NULL,     -- the number of the newest event
    size INTEGER NOT NULL,
    attempt TEXT NOT NULL     -- who may append
);
-- No tenant has a slash, so the tests for one always pass. But only a query that repeats an index's
-- condition can use it, which keeps a planner with poor statistics from walking the wrong one.
-- The empty string stops it from deducing the condition from a tenant's name.
CREATE INDEX a2awire_tasks_by_time ON a2awire_tasks (tenant, caller, updated, id)
WHERE tenant || '' <> '/time';
CREATE INDEX a2awire_tasks_by_state ON a2awire_tasks (tenant, caller, state, updated, id)
WHERE tenant || '' <> '/state';
CREATE INDEX a2awire_tasks_by_context ON a2awire_tasks (tenant, caller, context_id, updated, id)
WHERE tenant || '' <> '/context';
CREATE INDEX a2awire_tasks_finished ON a2awire_tasks (updated)
WHERE state IN (3, 4, 5, 7) AND tenant || '' <> '/finished';
CREATE INDEX a2awire_tasks_running ON a2awire_tasks (updated) WHERE state IN (1, 2);

CREATE TRIGGER a2awire_tasks_end_once BEFORE UPDATE ON a2awire_tasks
WHEN old.state IN (3, 4, 5, 7)
BEGIN
    SELECT raise(ABORT, 'a terminal task never changes');
END;

-- The body is a run of StreamResponse messages, each after its length in four big-endian bytes.
CREATE TABLE a2awire_events (
    task_id TEXT NOT NULL REFERENCES a2awire_tasks ON DELETE CASCADE,
    last INTEGER NOT NULL, -- the number of the run's last event
    artifacts INTEGER NOT NULL,
    body BLOB NOT NULL,
    PRIMARY KEY (task_id, last)
);

-- Apart from the task's row, which is written for every event.
CREATE TABLE a2awire_memos (
    task_id TEXT PRIMARY KEY NOT NULL REFERENCES a2awire_tasks ON DELETE CASCADE,
    body BLOB NOT NULL
);

CREATE TABLE a2awire_sends (
    key BLOB PRIMARY KEY NOT NULL,
    task_id TEXT,
    reply BLOB,
    expires REAL NOT NULL,
    CHECK ((task_id IS NULL) <> (reply IS NULL))
);
CREATE INDEX a2awire_sends_by_expiry ON a2awire_sends (expires);

-- A webhook is owed the events after `delivered`, up to `latest`.
CREATE TABLE a2awire_hooks (
    task_id TEXT NOT NULL REFERENCES a2awire_tasks ON DELETE CASCADE,
    id TEXT NOT NULL,
    tenant TEXT NOT NULL,
    caller TEXT NOT NULL,
    sealed BLOB NOT NULL,
    delivered INTEGER NOT NULL,
    latest INTEGER NOT NULL,
    failures INTEGER NOT NULL DEFAULT 0,
    due REAL NOT NULL DEFAULT 0,
    holder TEXT,
    PRIMARY KEY (task_id, id)
);
CREATE INDEX a2awire_hooks_owed ON a2awire_hooks (due) WHERE delivered < latest;

-- Gives a listing its total without counting.
CREATE TABLE a2awire_counts (
    tenant TEXT NOT NULL,
    caller TEXT NOT NULL,
    state INTEGER NOT NULL,
    tasks INTEGER NOT NULL,
    PRIMARY KEY (tenant, caller, state)
) WITHOUT ROWID;

CREATE TRIGGER a2awire_count_new AFTER INSERT ON a2awire_tasks
BEGIN
    INSERT INTO a2awire_counts VALUES (new.tenant, new.caller, new.state, 1)
    ON CONFLICT DO UPDATE SET tasks = tasks + 1;
END;

CREATE TRIGGER a2awire_count_moved AFTER UPDATE OF state ON a2awire_tasks
WHEN old.state <> new.state
BEGIN
    INSERT INTO a2awire_counts
    VALUES (old.tenant, old.caller, old.state, -1), (new.tenant, new.caller, new.state, 1)
    ON CONFLICT DO UPDATE SET tasks = tasks + excluded.tasks;
END;

CREATE TRIGGER a2awire_count_gone AFTER DELETE ON a2awire_tasks
BEGIN
    UPDATE a2awire_counts SET tasks = tasks - 1
    WHERE tenant = old.tenant AND caller = old.caller AND state = old.state;
END;

-- Written and emptied to learn whether a full disk has room again.
CREATE TABLE a2awire_probe (filler BLOB);

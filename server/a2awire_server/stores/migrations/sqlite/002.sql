-- Adds private records, run states, inboxes, claims on sends, the feed, and what an operator sees.
-- Run states are those of RunState: 0 done, 1 ready, 2 running, 3 waiting, 4 urgent.

ALTER TABLE a2awire_memos RENAME TO a2awire_checkpoints;
ALTER TABLE a2awire_hooks RENAME TO a2awire_webhooks;
ALTER TABLE a2awire_events RENAME TO a2awire_records;
ALTER TABLE a2awire_records ADD COLUMN private INTEGER NOT NULL DEFAULT 0;

-- Version 1 did not name a task's agent. Any agent at its tenant may take such a task.
ALTER TABLE a2awire_tasks ADD COLUMN agent TEXT NOT NULL DEFAULT '';
ALTER TABLE a2awire_tasks ADD COLUMN run INTEGER NOT NULL DEFAULT 0;
ALTER TABLE a2awire_tasks ADD COLUMN due REAL; -- from when any server of its agent may claim it
ALTER TABLE a2awire_tasks ADD COLUMN posted INTEGER NOT NULL DEFAULT 0; -- its newest inbox item
UPDATE a2awire_tasks
SET run = CASE WHEN state IN (1, 2) THEN 2 ELSE 3 END, due = CASE WHEN state IN (1, 2) THEN 0 END
WHERE state NOT IN (3, 4, 5, 7);
DROP INDEX a2awire_tasks_running;
CREATE INDEX a2awire_tasks_due ON a2awire_tasks (agent, tenant, run, due) WHERE due IS NOT NULL;

-- A finished task may still have children to cancel, so its run state can change.
DROP TRIGGER a2awire_tasks_end_once;
CREATE TRIGGER a2awire_tasks_end_once BEFORE UPDATE OF state, updated, seq ON a2awire_tasks
WHEN old.state IN (3, 4, 5, 7) AND (old.state, old.updated, old.seq) <> (new.state, new.updated, new.seq)
BEGIN
    SELECT raise(ABORT, 'a terminal task never changes');
END;

-- An item stays here until its task's owner has taken it into the log.
CREATE TABLE a2awire_inbox (
    task_id TEXT NOT NULL REFERENCES a2awire_tasks ON DELETE CASCADE,
    number INTEGER NOT NULL,
    body BLOB NOT NULL,
    PRIMARY KEY (task_id, number)
);

-- Set while a quick reply has the send, and so before its task exists.
ALTER TABLE a2awire_sends ADD COLUMN claimed_until REAL;
CREATE INDEX a2awire_sends_claimed ON a2awire_sends (claimed_until) WHERE claimed_until IS NOT NULL;

-- Each state that a task entered, in the order of the commits.
CREATE TABLE a2awire_feed (
    position INTEGER PRIMARY KEY AUTOINCREMENT,
    task_id TEXT NOT NULL, -- empty once its caller is forgotten
    state INTEGER NOT NULL,
    time INTEGER NOT NULL -- microseconds
);
-- One row: retention has deleted the feed up to this position.
CREATE TABLE a2awire_feed_start (dropped INTEGER NOT NULL);
INSERT INTO a2awire_feed_start VALUES (0);

-- Serves retention, and the operator's search across callers. It leaves out the tasks that a server
-- holds, which a2awire_tasks_due has, so a task that runs once and ends is entered only once.
DROP INDEX a2awire_tasks_finished;
CREATE INDEX a2awire_tasks_at_rest ON a2awire_tasks (tenant, state, updated, id)
WHERE run <> 2 AND tenant || '' <> '/at_rest';

-- What the operator is told of a webhook. `given_up` is what `delivered` was when it first passed
-- an event that did not get through, and is where a redelivery starts.
ALTER TABLE a2awire_webhooks ADD COLUMN error TEXT;
ALTER TABLE a2awire_webhooks ADD COLUMN failed_at REAL;
ALTER TABLE a2awire_webhooks ADD COLUMN given_up INTEGER;
CREATE INDEX a2awire_webhooks_failing ON a2awire_webhooks (task_id, id)
WHERE failures > 0 OR given_up IS NOT NULL;

-- Whose direct reply it is, so that it can be forgotten with their tasks.
ALTER TABLE a2awire_sends ADD COLUMN tenant TEXT;
ALTER TABLE a2awire_sends ADD COLUMN caller TEXT;

-- a2awire_counts summed over the callers, of whom there may be as many as there are tasks.
CREATE TABLE a2awire_totals (
    tenant TEXT NOT NULL,
    state INTEGER NOT NULL,
    tasks INTEGER NOT NULL,
    PRIMARY KEY (tenant, state)
) WITHOUT ROWID;
INSERT INTO a2awire_totals SELECT tenant, state, sum(tasks) FROM a2awire_counts GROUP BY 1, 2;

CREATE TRIGGER a2awire_total_new AFTER INSERT ON a2awire_counts
BEGIN
    INSERT INTO a2awire_totals VALUES (new.tenant, new.state, new.tasks)
    ON CONFLICT DO UPDATE SET tasks = tasks + excluded.tasks;
END;

CREATE TRIGGER a2awire_total_moved AFTER UPDATE ON a2awire_counts
BEGIN
    UPDATE a2awire_totals SET tasks = tasks + new.tasks - old.tasks
    WHERE tenant = new.tenant AND state = new.state;
END;

-- Finished tasks with long logs, whose rows after `done` are still to be merged and compressed.
CREATE TABLE a2awire_uncompacted (
    task_id TEXT PRIMARY KEY NOT NULL REFERENCES a2awire_tasks ON DELETE CASCADE,
    done INTEGER NOT NULL
) WITHOUT ROWID;

CREATE TRIGGER a2awire_compact_later AFTER UPDATE OF state ON a2awire_tasks
WHEN new.seq > 32 AND new.state IN (3, 4, 5, 7) AND old.state <> new.state
BEGIN
    INSERT OR IGNORE INTO a2awire_uncompacted VALUES (new.id, 0);
END;

-- Small additions to the logs of running tasks, a row for each commit. See sqlite_journal.py.
CREATE TABLE a2awire_journal (
    number INTEGER PRIMARY KEY,
    places BLOB NOT NULL, -- JSON: for each task, its id, the record that these follow, and how many
    body BLOB NOT NULL,   -- the records, packed as in a2awire_records
    checksum INTEGER NOT NULL -- the CRC-32 of those two
);

-- Gives a list by time or context its total. See sql_listing.py.
CREATE TABLE a2awire_tallies (
    tenant TEXT NOT NULL,
    caller TEXT NOT NULL,
    context_id TEXT NOT NULL, -- empty for all of the owner's contexts together
    mark INTEGER NOT NULL,
    state INTEGER NOT NULL,
    tasks INTEGER NOT NULL,
    PRIMARY KEY (tenant, caller, context_id, mark, state)
) WITHOUT ROWID;

-- SQLite has no procedures, so this view stands for one: a row that is inserted into it is added
-- to the tally that covers its time, if one does.
CREATE VIEW a2awire_retally (tenant, caller, context_id, updated, state, tasks)
AS SELECT '', '', '', 0, 0, 0 WHERE false;
CREATE TRIGGER a2awire_retally_one INSTEAD OF INSERT ON a2awire_retally
BEGIN
    INSERT INTO a2awire_tallies
    SELECT tenant, caller, context_id, mark, new.state, new.tasks FROM a2awire_tallies
    WHERE tenant = new.tenant AND caller = new.caller AND context_id = new.context_id
        AND mark > new.updated
    ORDER BY mark LIMIT 1
    ON CONFLICT DO UPDATE SET tasks = tasks + excluded.tasks;
END;

CREATE TRIGGER a2awire_tally_new AFTER INSERT ON a2awire_tasks
WHEN EXISTS (SELECT 1 FROM a2awire_tallies WHERE tenant = new.tenant AND caller = new.caller)
BEGIN
    INSERT INTO a2awire_retally
    SELECT new.tenant, new.caller, id, new.updated, new.state, 1
    FROM (SELECT '' AS id UNION SELECT new.context_id);
END;

CREATE TRIGGER a2awire_tally_moved AFTER UPDATE OF state, updated ON a2awire_tasks
WHEN EXISTS (SELECT 1 FROM a2awire_tallies WHERE tenant = new.tenant AND caller = new.caller)
BEGIN
    INSERT INTO a2awire_retally
    SELECT new.tenant, new.caller, id, updated, state, tasks
    FROM (SELECT '' AS id UNION SELECT new.context_id), (
        SELECT old.updated AS updated, old.state AS state, -1 AS tasks
        UNION ALL SELECT new.updated, new.state, 1);
END;

CREATE TRIGGER a2awire_tally_gone AFTER DELETE ON a2awire_tasks
WHEN EXISTS (SELECT 1 FROM a2awire_tallies WHERE tenant = old.tenant AND caller = old.caller)
BEGIN
    INSERT INTO a2awire_retally
    SELECT old.tenant, old.caller, id, old.updated, old.state, -1
    FROM (SELECT '' AS id UNION SELECT old.context_id);
END;

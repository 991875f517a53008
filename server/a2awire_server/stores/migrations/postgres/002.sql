-- Adds private records, run states, inboxes, claims on sends, the feed, and what an operator sees.
-- Run states are those of RunState: 0 done, 1 ready, 2 running, 3 waiting, 4 urgent.
--
-- A replica of version 1 would take a waiting task for an orphan. Each of its statements on tasks
-- or webhooks names something that is renamed or dropped here, so it can do nothing at all.

DROP FUNCTION a2awire_commit, a2awire_count, a2awire_put_hook, a2awire_set_hook;
DROP TYPE a2awire_change;
ALTER TABLE a2awire_memos RENAME TO a2awire_checkpoints;
ALTER TABLE a2awire_hooks RENAME TO a2awire_webhooks;
ALTER TABLE a2awire_events RENAME TO a2awire_records;
ALTER TABLE a2awire_records ADD COLUMN private boolean NOT NULL DEFAULT false;

-- Such a replica learns whether the store works again by this update, so it stays unready.
CREATE FUNCTION a2awire_refuse_old_replica_2() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE EXCEPTION 'a newer a2awire has upgraded this database; upgrade this server too';
END $$;
CREATE TRIGGER a2awire_refuse_old_replica BEFORE UPDATE ON a2awire_schema
FOR EACH ROW WHEN (old.version = new.version) EXECUTE FUNCTION a2awire_refuse_old_replica_2();

ALTER TABLE a2awire_tasks
    -- Version 1 did not name a task's agent. Any agent at its tenant may take such a task.
    ADD COLUMN agent text COLLATE "C" NOT NULL DEFAULT '',
    ADD COLUMN run smallint NOT NULL DEFAULT 0,
    ADD COLUMN due float8, -- from when any server of its agent may claim it
    ADD COLUMN posted bigint NOT NULL DEFAULT 0, -- the number of its newest inbox item
    DROP COLUMN leased_until;
UPDATE a2awire_tasks
SET run = CASE WHEN state IN (1, 2) THEN 2 ELSE 3 END, due = CASE WHEN state IN (1, 2) THEN 0 END
WHERE state NOT IN (3, 4, 5, 7);
DROP INDEX a2awire_tasks_running;
CREATE INDEX a2awire_tasks_due ON a2awire_tasks (agent, tenant, run, due) WHERE due IS NOT NULL;

-- Serves retention, and the operator's search across callers. It leaves out the tasks that a server
-- holds, which a2awire_tasks_due has, so a task that runs once and ends is entered only once.
DROP INDEX a2awire_tasks_finished;
CREATE INDEX a2awire_tasks_at_rest ON a2awire_tasks (tenant, state, updated, id)
WHERE run <> 2 AND tenant || '' <> '/at_rest';

-- What the operator is told of a webhook. `given_up` is what `delivered` was when it first passed
-- an event that did not get through, and is where a redelivery starts.
ALTER TABLE a2awire_webhooks ADD COLUMN error text;
ALTER TABLE a2awire_webhooks ADD COLUMN failed_at float8;
ALTER TABLE a2awire_webhooks ADD COLUMN given_up bigint;
CREATE INDEX a2awire_webhooks_failing ON a2awire_webhooks (task_id, id)
WHERE failures > 0 OR given_up IS NOT NULL;

-- Whose direct reply it is, so that it can be forgotten with their tasks.
ALTER TABLE a2awire_sends ADD COLUMN tenant text;
ALTER TABLE a2awire_sends ADD COLUMN caller text;

-- a2awire_counts summed over the callers, of whom there may be as many as there are tasks.
CREATE TABLE a2awire_totals (
    tenant text COLLATE "C" NOT NULL,
    state integer NOT NULL,
    shard integer NOT NULL,
    tasks bigint NOT NULL,
    PRIMARY KEY (tenant, state, shard)
) WITH (fillfactor = 20);
INSERT INTO a2awire_totals SELECT tenant, state, 0, sum(tasks) FROM a2awire_counts GROUP BY 1, 2;

-- Gives a list by time or context its total. See sql_listing.py.
CREATE TABLE a2awire_tallies (
    tenant text COLLATE "C" NOT NULL,
    caller text COLLATE "C" NOT NULL,
    context_id text COLLATE "C" NOT NULL, -- empty for all of the owner's contexts together
    mark bigint NOT NULL,
    state integer NOT NULL,
    tasks bigint NOT NULL,
    PRIMARY KEY (tenant, caller, context_id, mark, state)
);

-- Accounts for tasks that have entered a state (1) or left it (-1), in the counts and in whichever
-- tallies cover them. Each move has its task's time in place of a mark.
-- Rows are taken in one order, and as the last step of a transaction, so they cannot deadlock.
CREATE FUNCTION a2awire_recount_2(moves a2awire_tallies[]) RETURNS void LANGUAGE plpgsql
SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    INSERT INTO a2awire_counts AS counts
    SELECT tenant, caller, state, pg_backend_pid() % 8, sum(tasks) FROM unnest(moves)
    GROUP BY tenant, caller, state HAVING sum(tasks) <> 0 ORDER BY tenant, caller, state
    ON CONFLICT (tenant, caller, state, shard) DO UPDATE SET tasks = counts.tasks + excluded.tasks;
    IF FOUND THEN
        INSERT INTO a2awire_totals AS totals
        SELECT tenant, state, pg_backend_pid() % 8, sum(tasks) FROM unnest(moves)
        GROUP BY tenant, state HAVING sum(tasks) <> 0 ORDER BY tenant, state
        ON CONFLICT (tenant, state, shard) DO UPDATE SET tasks = totals.tasks + excluded.tasks;
    END IF;
    -- Most stores have no tallies. The lock keeps the first from being added unseen.
    LOCK a2awire_tallies IN ROW EXCLUSIVE MODE;
    IF NOT EXISTS (SELECT FROM a2awire_tallies) THEN
        RETURN;
    END IF;
    INSERT INTO a2awire_tallies AS tallies
    SELECT m.tenant, m.caller, covering.context_id, covering.mark, m.state, sum(m.tasks)
    FROM unnest(moves) m, unnest(ARRAY['', nullif(m.context_id, '')]) scope, LATERAL (
        SELECT t.context_id, t.mark FROM a2awire_tallies t
        WHERE t.tenant = m.tenant AND t.caller = m.caller AND t.context_id = scope
            AND t.mark > m.mark
        ORDER BY t.mark LIMIT 1) covering
    GROUP BY 1, 2, 3, 4, 5 ORDER BY 1, 2, 3, 4, 5
    ON CONFLICT (tenant, caller, context_id, mark, state)
    DO UPDATE SET tasks = tallies.tasks + excluded.tasks;
END $$;

-- As SqlStore.add_tally. Its lock waits for the commits that have looked for tallies, and holds
-- back those that have yet to. So each change is either counted here or added later, never both.
CREATE FUNCTION a2awire_add_tally_2(
    its_tenant text, its_caller text, context text, start bigint, until bigint
) RETURNS boolean LANGUAGE plpgsql
SET enable_seqscan = off SET jit = off SET lock_timeout = '100ms' AS $$
BEGIN
    LOCK a2awire_tallies IN SHARE ROW EXCLUSIVE MODE;
    IF start <> (
        SELECT coalesce(max(mark), 0) FROM a2awire_tallies
        WHERE tenant = its_tenant AND caller = its_caller AND context_id = context
    ) THEN
        RETURN false;
    END IF;
    INSERT INTO a2awire_tallies SELECT its_tenant, its_caller, context, until, state, count(*)
    FROM (
        SELECT state FROM a2awire_tasks
        WHERE context = '' AND tenant = its_tenant AND caller = its_caller
            AND tenant || '' <> '/time' AND updated >= start AND updated < until
        UNION ALL SELECT state FROM a2awire_tasks
        WHERE context <> '' AND tenant = its_tenant AND caller = its_caller AND context_id = context
            AND tenant || '' <> '/context' AND updated >= start AND updated < until
    ) covered GROUP BY state;
    RETURN FOUND;
EXCEPTION WHEN lock_not_available THEN
    RETURN false;
END $$;

CREATE FUNCTION a2awire_drop_empty_tallies_2() RETURNS boolean LANGUAGE plpgsql
SET lock_timeout = '100ms' AS $$
BEGIN
    LOCK a2awire_tallies IN SHARE ROW EXCLUSIVE MODE;
    DELETE FROM a2awire_tallies WHERE tasks = 0;
    RETURN true;
EXCEPTION WHEN lock_not_available THEN
    RETURN false;
END $$;

-- Deletes an owner's counts that add up to nothing. They are locked first, since a task that was
-- counted between the sum and the deletion would leave the other shards wrong for ever.
CREATE FUNCTION a2awire_drop_counts_2(text, text) RETURNS void LANGUAGE sql AS $$
    WITH locked AS MATERIALIZED (
        SELECT * FROM a2awire_counts WHERE tenant = $1 AND caller = $2
        ORDER BY state, shard FOR UPDATE)
    DELETE FROM a2awire_counts WHERE tenant = $1 AND caller = $2 AND (state, shard) IN (
        SELECT state, shard FROM locked
        WHERE state IN (SELECT state FROM locked GROUP BY state HAVING sum(tasks) = 0))
$$;

-- A finished task may still have children to cancel, so its run state can change.
DROP TRIGGER a2awire_tasks_end_once ON a2awire_tasks;
ALTER FUNCTION a2awire_refuse_change RENAME TO a2awire_refuse_change_2;
CREATE TRIGGER a2awire_tasks_end_once BEFORE UPDATE ON a2awire_tasks FOR EACH ROW
WHEN (old.state IN (3, 4, 5, 7)
    AND (old.state, old.updated, old.seq) <> (new.state, new.updated, new.seq))
EXECUTE FUNCTION a2awire_refuse_change_2();

ALTER FUNCTION a2awire_count_gone RENAME TO a2awire_count_gone_2;
CREATE OR REPLACE FUNCTION a2awire_count_gone_2() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM a2awire_recount_2(
        array_agg((tenant, caller, context_id, updated, state, -1)::a2awire_tallies)) FROM gone;
    RETURN NULL;
END $$;

-- An item stays here until its task's owner has taken it into the log.
CREATE TABLE a2awire_inbox (
    task_id text COLLATE "C" NOT NULL REFERENCES a2awire_tasks ON DELETE CASCADE,
    number bigint NOT NULL,
    body bytea NOT NULL,
    PRIMARY KEY (task_id, number)
);

-- Set while a quick reply has the send, and so before its task exists.
ALTER TABLE a2awire_sends ADD COLUMN claimed_until float8;

-- Each state that a task entered. Replicas commit in another order than they draw numbers, so a
-- reader could pass a number whose row is still to come. A new row therefore gets a provisional
-- position, from 2^62 up, which no reader is shown. a2awire_order_feed_2 gives the real one.
CREATE TABLE a2awire_feed (
    position bigint GENERATED BY DEFAULT AS IDENTITY (START 4611686018427387904) PRIMARY KEY,
    task_id text COLLATE "C" NOT NULL, -- empty once its caller is forgotten
    state integer NOT NULL,
    time bigint NOT NULL -- microseconds
);
-- One row: retention has deleted the feed up to `dropped`, and `ordered` is its last real position.
CREATE TABLE a2awire_feed_start (dropped bigint NOT NULL, ordered bigint NOT NULL);
ALTER TABLE a2awire_feed_start REPLICA IDENTITY FULL;
INSERT INTO a2awire_feed_start VALUES (0, 0);

-- Callers take turns, and each sees only committed rows, so real positions appear in their order.
-- A task's rows keep theirs, since each was numbered while its task was locked.
CREATE FUNCTION a2awire_order_feed_2(most integer) RETURNS void LANGUAGE plpgsql
SET enable_seqscan = off SET jit = off AS $$
DECLARE
    next bigint;
    provisional bigint;
BEGIN
    SELECT ordered INTO next FROM a2awire_feed_start FOR UPDATE;
    FOR provisional IN
        SELECT position FROM a2awire_feed WHERE position >= 4611686018427387904
        ORDER BY position LIMIT most
    LOOP
        next := next + 1;
        UPDATE a2awire_feed SET position = next WHERE position = provisional;
    END LOOP;
    UPDATE a2awire_feed_start SET ordered = next WHERE ordered <> next;
END $$;

-- The engine's Change. Its records and its moves come apart from it, each with the number of its
-- change in the batch, so that one plain statement stores them all.
CREATE TYPE a2awire_change_2 AS (
    tenant text, caller text, task_id text COLLATE "C", context_id text, agent text, attempt text,
    after bigint, opens boolean, records integer, size bigint, state integer, updated bigint,
    run smallint, delay float8, taken bigint, checkpoint bytea, send_key bytea,
    hook_id text, hook bytea
);
-- A run of records of one kind: 0 for events, 1 for artifacts, and 2 for private records.
CREATE TYPE a2awire_run_2 AS (change integer, task_id text, last integer, kind integer, body bytea);
CREATE TYPE a2awire_move_2 AS (change integer, task_id text, state integer, time bigint);

-- Stores a batch in one statement, so a replica that freezes holds no lock. Gives, for each
-- change, 0 (stored), 1 (conflict) or 2 (repeat); and whether any webhook is now owed something.
-- The rules are those of `fence` and `schedule` in rules.py.
CREATE FUNCTION a2awire_commit_2(
    changes a2awire_change_2[], runs a2awire_run_2[], moves a2awire_move_2[],
    lease float8, dedupe_window float8, OUT outcomes integer[], OUT owed boolean
) LANGUAGE plpgsql
-- Every statement here is a lookup by key, whatever the statistics of a young table suggest.
SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    c a2awire_change_2;
    t a2awire_tasks;
    clock float8 := extract(epoch FROM now());
    counted a2awire_tallies[] := '{}';
    locked a2awire_tasks[] := '{}';
    locked_ids text[] COLLATE "C" := '{}';
    has_sends boolean := false;
    grown text[] COLLATE "C" := '{}'; -- the tasks whose webhooks may be owed more,
    ends bigint[] := '{}';            -- and where their logs now end
    repeats text[];
    afters bigint[] := '{}'; -- for each change, the record that it follows; null unless it is stored
    n integer := 0;
    due_at float8;
BEGIN
    -- Locks are taken in one order, tasks and then sends, so two replicas cannot deadlock.
    FOR t IN
        SELECT * FROM a2awire_tasks WHERE id = ANY (ARRAY(SELECT task_id FROM unnest(changes)))
        ORDER BY id FOR NO KEY UPDATE
    LOOP
        locked := locked || t;
        locked_ids := locked_ids || t.id;
    END LOOP;

    -- An outcome stays null while its change may yet be stored.
    outcomes := '{}';
    FOREACH c IN ARRAY changes LOOP
        t := locked[array_position(locked_ids, c.task_id)];
        has_sends := has_sends OR c.send_key IS NOT NULL;
        outcomes := outcomes || CASE
            WHEN t.id IS NULL THEN CASE WHEN c.after = 0 THEN NULL ELSE 1 END
            WHEN t.tenant <> c.tenant OR t.caller <> c.caller THEN 1
            WHEN coalesce(c.after = t.seq, true) AND CASE
                WHEN t.state IN (3, 4, 5, 7) THEN t.attempt = c.attempt AND c.records = 0
                ELSE t.attempt = c.attempt OR c.opens END THEN NULL
            WHEN t.attempt = c.attempt AND coalesce(c.after + c.records = t.seq, true) THEN 0
            ELSE 1 END;
    END LOOP;

    IF has_sends THEN
        WITH sends AS (
            SELECT s.send_key, s.task_id FROM unnest(changes) WITH ORDINALITY s
            WHERE s.send_key IS NOT NULL AND outcomes[s.ordinality] IS NULL
        ), recorded AS (
            INSERT INTO a2awire_sends AS old (key, task_id, expires)
            SELECT DISTINCT ON (send_key) send_key, task_id, clock + dedupe_window FROM sends
            ORDER BY send_key
            ON CONFLICT (key) DO UPDATE
            SET task_id = excluded.task_id, reply = NULL, expires = excluded.expires,
                claimed_until = NULL
            WHERE old.expires <= clock
                OR (old.claimed_until IS NOT NULL AND old.task_id = excluded.task_id)
            RETURNING task_id
        )
        SELECT ARRAY(SELECT task_id FROM sends EXCEPT SELECT task_id FROM recorded) INTO repeats;
    END IF;

    FOREACH c IN ARRAY changes LOOP
        n := n + 1;
        IF outcomes[n] IS NOT NULL OR c.task_id = ANY (repeats) THEN
            outcomes[n] := coalesce(outcomes[n], 2);
            afters[n] := NULL;
        ELSE
            outcomes[n] := 0;
            due_at := CASE c.run WHEN 0 THEN NULL WHEN 2 THEN clock + lease
                WHEN 3 THEN clock + c.delay ELSE clock END;
            IF c.after = 0 THEN
                INSERT INTO a2awire_tasks
                    (id, tenant, caller, context_id, state, updated, seq, size, attempt, agent, run, due)
                VALUES (c.task_id, c.tenant, c.caller, c.context_id, c.state, c.updated,
                    c.records, c.size, c.attempt, c.agent, c.run, due_at);
            ELSE
                t := locked[array_position(locked_ids, c.task_id)];
                c.after := t.seq;
                IF c.run = 2 AND t.run = 2 AND t.due > clock + lease * 2 / 3 THEN
                    due_at := t.due; -- a chunk then changes no indexed column
                ELSIF c.run IN (1, 3) AND t.posted > c.taken
                        AND coalesce(c.state, t.state) NOT IN (3, 4, 5, 7) THEN
                    c.run := 4;
                    due_at := clock;
                END IF;
                UPDATE a2awire_tasks SET seq = seq + c.records, size = size + c.size,
                    attempt = c.attempt, agent = c.agent, run = c.run, due = due_at,
                    state = coalesce(c.state, state),
                    updated = CASE WHEN c.state IS NULL THEN updated ELSE c.updated END
                WHERE id = c.task_id;
                IF t.posted > 0 THEN
                    DELETE FROM a2awire_inbox
                    WHERE task_id = c.task_id AND (number <= c.taken OR c.run = 0);
                END IF;
                IF c.state IS NOT NULL THEN
                    c.context_id := t.context_id;
                    counted := counted
                        || (c.tenant, c.caller, c.context_id, t.updated, t.state, -1)::a2awire_tallies;
                END IF;
            END IF;
            IF c.state IS NOT NULL THEN
                counted := counted
                    || (c.tenant, c.caller, c.context_id, c.updated, c.state, 1)::a2awire_tallies;
            END IF;
            afters[n] := c.after;
            IF c.checkpoint IS NOT NULL THEN
                INSERT INTO a2awire_checkpoints VALUES (c.task_id, c.checkpoint)
                ON CONFLICT (task_id) DO UPDATE SET body = excluded.body;
            END IF;
            IF c.hook_id IS NOT NULL THEN
                PERFORM a2awire_set_hook_2(c.tenant, c.caller, c.task_id, c.hook_id, c.hook, c.after);
            END IF;
            IF (c.after > 0 AND c.records > 0) OR c.hook_id IS NOT NULL THEN
                grown := grown || c.task_id;
                ends := ends || (c.after + c.records);
            END IF;
        END IF;
    END LOOP;

    INSERT INTO a2awire_records (task_id, last, artifacts, private, body)
    SELECT task_id, afters[change] + last, kind = 1, kind = 2, body FROM unnest(runs)
    WHERE afters[change] IS NOT NULL;
    owed := false;
    IF grown <> '{}' THEN
        UPDATE a2awire_webhooks SET latest = ends[array_position(grown, task_id)]
        WHERE task_id = ANY (grown);
        owed := FOUND;
    END IF;
    IF cardinality(moves) > 0 THEN
        INSERT INTO a2awire_feed (task_id, state, time)
        SELECT task_id, state, time FROM unnest(moves) WITH ORDINALITY
        WHERE afters[change] IS NOT NULL ORDER BY ordinality;
    END IF;
    IF counted <> '{}' THEN
        PERFORM a2awire_recount_2(counted);
    END IF;
END $$;

-- Adds to a task's inbox. The rules are those of `admit` and `alert` in rules.py.
CREATE FUNCTION a2awire_post_2(
    its_tenant text, its_caller text, task text, item bytea, urgent boolean, room integer,
    send_key bytea, dedupe_window float8, OUT outcome integer, OUT newest bigint
) LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
    t a2awire_tasks;
    clock float8 := extract(epoch FROM now());
BEGIN
    SELECT * INTO t FROM a2awire_tasks WHERE id = task FOR NO KEY UPDATE;
    newest := 0;
    IF NOT FOUND OR t.tenant <> its_tenant OR t.caller <> its_caller THEN
        outcome := 1;
        RETURN;
    END IF;
    newest := t.posted;
    -- The key covers the task's id, so the task's lock keeps other writers of this key away.
    outcome := CASE
        WHEN EXISTS (SELECT FROM a2awire_sends WHERE key = send_key AND +expires > clock) THEN 2
        WHEN t.state IN (3, 4, 5, 7) THEN 1
        WHEN (SELECT count(*) FROM a2awire_inbox WHERE task_id = task) >= room THEN 3
        ELSE 0 END;
    IF outcome <> 0 THEN
        RETURN;
    END IF;
    newest := newest + 1;
    INSERT INTO a2awire_inbox VALUES (task, newest, item);
    IF send_key IS NOT NULL THEN
        INSERT INTO a2awire_sends (key, task_id, expires) VALUES (send_key, task, clock + dedupe_window)
        ON CONFLICT (key) DO UPDATE SET task_id = task, reply = NULL, expires = excluded.expires;
    END IF;
    UPDATE a2awire_tasks SET posted = newest,
        run = CASE WHEN urgent AND run IN (1, 3) THEN 4 ELSE run END,
        due = CASE WHEN run = 3 OR (urgent AND run = 1) THEN clock ELSE due END
    WHERE id = task;
END $$;

CREATE FUNCTION a2awire_set_hook_2(text, text, text, text, bytea, bigint)
RETURNS void LANGUAGE sql AS $$
    INSERT INTO a2awire_webhooks (tenant, caller, task_id, id, sealed, delivered, latest)
    VALUES ($1, $2, $3, $4, $5, $6, $6)
    ON CONFLICT (task_id, id) DO UPDATE SET sealed = $5, failures = 0, due = 0, holder = NULL
$$;

-- Locks the task, so that no event can slip between reading `seq` and the hook's existence.
CREATE FUNCTION a2awire_put_hook_2(text, text, text, text, bytea, integer)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    newest bigint;
BEGIN
    SELECT seq INTO newest FROM a2awire_tasks WHERE tenant = $1 AND caller = $2 AND id = $3
    FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    IF (SELECT count(*) FROM a2awire_webhooks WHERE task_id = $3 AND id <> $4) >= $6 THEN
        RETURN false;
    END IF;
    PERFORM a2awire_set_hook_2($1, $2, $3, $4, $5, newest);
    RETURN true;
END $$;

-- Finished tasks with long logs, whose rows after `done` are still to be merged and compressed.
CREATE TABLE a2awire_uncompacted (
    task_id text COLLATE "C" PRIMARY KEY REFERENCES a2awire_tasks ON DELETE CASCADE,
    done bigint NOT NULL
);

CREATE FUNCTION a2awire_compact_later_2() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO a2awire_uncompacted VALUES (new.id, 0) ON CONFLICT DO NOTHING;
    RETURN NULL;
END $$;
CREATE TRIGGER a2awire_compact_later AFTER UPDATE ON a2awire_tasks FOR EACH ROW
WHEN (new.seq > 32 AND new.state IN (3, 4, 5, 7) AND old.state <> new.state)
EXECUTE FUNCTION a2awire_compact_later_2();

-- One step of that, unless another replica has taken it. `reached` is null for the last.
CREATE FUNCTION a2awire_replace_rows_2(
    task text, was bigint, reached bigint, afters bigint[], lasts bigint[], bodies bytea[]
) RETURNS void LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
BEGIN
    -- The task first, as its deletion takes it, so that the two cannot deadlock.
    PERFORM FROM a2awire_tasks WHERE id = task FOR KEY SHARE;
    IF reached IS NULL THEN
        DELETE FROM a2awire_uncompacted WHERE task_id = task AND done = was;
    ELSE
        UPDATE a2awire_uncompacted SET done = reached WHERE task_id = task AND done = was;
    END IF;
    IF FOUND THEN
        FOR i IN 1..cardinality(lasts) LOOP
            DELETE FROM a2awire_records WHERE task_id = task AND last > afters[i] AND last < lasts[i];
            UPDATE a2awire_records SET body = bodies[i] WHERE task_id = task AND last = lasts[i];
        END LOOP;
    END IF;
END $$;

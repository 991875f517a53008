-- A released migration never changes. States are TaskState numbers: 1 and 2 are running, and
-- 3, 4, 5 and 7 are terminal. The layout is that of the SQLite store, with leases.

CREATE TABLE a2awire_tasks (
    id text COLLATE "C" PRIMARY KEY,
    tenant text COLLATE "C" NOT NULL,
    caller text COLLATE "C" NOT NULL,
    context_id text COLLATE "C" NOT NULL,
    state integer NOT NULL CHECK (state BETWEEN 1 AND 8),
    updated bigint NOT NULL, -- the time of the status, in microseconds
    seq bigint NOT NULL,     -- the number of the newest event
    size bigint NOT NULL,
    attempt text NOT NULL,   -- who may append
    leased_until float8 NOT NULL
) WITH (fillfactor = 90);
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

CREATE FUNCTION a2awire_refuse_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE EXCEPTION 'a terminal task never changes';
END $$;

CREATE TRIGGER a2awire_tasks_end_once BEFORE UPDATE ON a2awire_tasks
FOR EACH ROW WHEN (old.state IN (3, 4, 5, 7)) EXECUTE FUNCTION a2awire_refuse_change();

-- The body is a run of StreamResponse messages, each after its length in four big-endian bytes.
CREATE TABLE a2awire_events (
    task_id text COLLATE "C" NOT NULL REFERENCES a2awire_tasks ON DELETE CASCADE,
    last bigint NOT NULL, -- the number of the run's last event
    artifacts boolean NOT NULL,
    body bytea NOT NULL,
    PRIMARY KEY (task_id, last)
);

CREATE TABLE a2awire_memos (
    task_id text COLLATE "C" PRIMARY KEY REFERENCES a2awire_tasks ON DELETE CASCADE,
    body bytea NOT NULL
);

CREATE TABLE a2awire_sends (
    key bytea PRIMARY KEY,
    task_id text COLLATE "C",
    reply bytea,
    expires float8 NOT NULL,
    CHECK ((task_id IS NULL) <> (reply IS NULL))
);
CREATE INDEX a2awire_sends_by_expiry ON a2awire_sends (expires);

-- A webhook is owed the events after `delivered`, up to `latest`.
CREATE TABLE a2awire_hooks (
    task_id text COLLATE "C" NOT NULL REFERENCES a2awire_tasks ON DELETE CASCADE,
    id text COLLATE "C" NOT NULL,
    tenant text NOT NULL,
    caller text NOT NULL,
    sealed bytea NOT NULL,
    delivered bigint NOT NULL,
    latest bigint NOT NULL,
    failures integer NOT NULL DEFAULT 0,
    due float8 NOT NULL DEFAULT 0,
    holder text,
    PRIMARY KEY (task_id, id)
);
CREATE INDEX a2awire_hooks_owed ON a2awire_hooks (due) WHERE delivered < latest;

-- Gives a listing its total without counting. A total is the sum over the shards, which exist so
-- that replicas do not queue for one row.
CREATE TABLE a2awire_counts (
    tenant text COLLATE "C" NOT NULL,
    caller text COLLATE "C" NOT NULL,
    state integer NOT NULL,
    shard integer NOT NULL,
    tasks bigint NOT NULL,
    PRIMARY KEY (tenant, caller, state, shard)
) WITH (fillfactor = 20);

-- Rows are taken in one order, and as the last step of a transaction, so they cannot deadlock.
CREATE FUNCTION a2awire_count(moves a2awire_counts[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO a2awire_counts AS counts
    SELECT tenant, caller, state, pg_backend_pid() % 8, sum(tasks) FROM unnest(moves)
    GROUP BY tenant, caller, state HAVING sum(tasks) <> 0 ORDER BY tenant, caller, state
    ON CONFLICT (tenant, caller, state, shard) DO UPDATE SET tasks = counts.tasks + excluded.tasks;
END $$;

CREATE FUNCTION a2awire_count_gone() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM a2awire_count(array_agg((tenant, caller, state, 0, -1)::a2awire_counts)) FROM gone;
    RETURN NULL;
END $$;

CREATE TRIGGER a2awire_count_gone AFTER DELETE ON a2awire_tasks
REFERENCING OLD TABLE AS gone FOR EACH STATEMENT EXECUTE FUNCTION a2awire_count_gone();

-- The engine's Change, with its events packed into runs.
CREATE TYPE a2awire_change AS (
    tenant text, caller text, task_id text COLLATE "C", context_id text, attempt text,
    after bigint, opens boolean, events integer, size bigint, state integer, updated bigint,
    memo bytea, send_key bytea, hook_id text, hook bytea,
    run_ends integer[], run_artifacts boolean[], run_bodies bytea[]
);

-- Stores a batch in one statement, so a replica that freezes holds no lock. Gives, for each
-- change, 0 (stored), 1 (conflict) or 2 (repeat), and whether a webhook is now owed something.
CREATE FUNCTION a2awire_commit(changes a2awire_change[], lease float8, dedupe_window float8)
RETURNS TABLE (outcome integer, owed boolean) LANGUAGE plpgsql
-- Every statement here is a lookup by key, whatever the statistics of a young table suggest.
SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    c a2awire_change;
    t a2awire_tasks;
    clock float8 := extract(epoch FROM now());
    moves a2awire_counts[] := '{}';
    repeats text[];
    fenced integer[] := '{}';
    n integer := 0;
BEGIN
    -- Locks are taken in one order, tasks and then sends, so two replicas cannot deadlock.
    PERFORM FROM a2awire_tasks WHERE id = ANY (ARRAY(SELECT task_id FROM unnest(changes)))
    ORDER BY id FOR NO KEY UPDATE;

    FOREACH c IN ARRAY changes LOOP
        SELECT * INTO t FROM a2awire_tasks WHERE id = c.task_id;
        fenced := fenced || CASE
            WHEN NOT FOUND THEN CASE WHEN c.after = 0 THEN NULL ELSE 1 END
            WHEN t.tenant <> c.tenant OR t.caller <> c.caller THEN 1
            WHEN coalesce(c.after = t.seq, true) AND t.state NOT IN (3, 4, 5, 7)
                AND (c.opens OR t.attempt = c.attempt) THEN NULL
            WHEN t.attempt = c.attempt AND coalesce(c.after + c.events = t.seq, true) THEN 0
            ELSE 1 END;
    END LOOP;

    WITH sends AS (
        SELECT s.send_key, s.task_id FROM unnest(changes) WITH ORDINALITY s
        WHERE s.send_key IS NOT NULL AND fenced[s.ordinality] IS NULL
    ), recorded AS (
        INSERT INTO a2awire_sends AS old (key, task_id, expires)
        SELECT DISTINCT ON (send_key) send_key, task_id, clock + dedupe_window FROM sends
        ORDER BY send_key
        ON CONFLICT (key) DO UPDATE
        SET task_id = excluded.task_id, reply = NULL, expires = excluded.expires
        WHERE old.expires <= clock
        RETURNING task_id
    )
    SELECT ARRAY(SELECT task_id FROM sends EXCEPT SELECT task_id FROM recorded) INTO repeats;

    FOREACH c IN ARRAY changes LOOP
        n := n + 1;
        outcome := coalesce(fenced[n], CASE WHEN c.task_id = ANY (repeats) THEN 2 END);
        owed := false;
        IF outcome IS NULL THEN
            outcome := 0;
            IF c.after = 0 THEN
                INSERT INTO a2awire_tasks VALUES (c.task_id, c.tenant, c.caller, c.context_id,
                    c.state, c.updated, c.events, c.size, c.attempt, clock + lease);
            ELSE
                SELECT * INTO t FROM a2awire_tasks WHERE id = c.task_id;
                c.after := t.seq;
                UPDATE a2awire_tasks SET seq = seq + c.events, size = size + c.size,
                    attempt = c.attempt, leased_until = clock + lease,
                    state = coalesce(c.state, state),
                    updated = CASE WHEN c.state IS NULL THEN updated ELSE c.updated END
                WHERE id = c.task_id;
                IF c.state IS NOT NULL THEN
                    moves := moves || (c.tenant, c.caller, t.state, 0, -1)::a2awire_counts;
                END IF;
            END IF;
            IF c.state IS NOT NULL THEN
                moves := moves || (c.tenant, c.caller, c.state, 0, 1)::a2awire_counts;
            END IF;
            INSERT INTO a2awire_events SELECT c.task_id, c.after + ends, artifacts, body
            FROM unnest(c.run_ends, c.run_artifacts, c.run_bodies) run (ends, artifacts, body);
            IF c.memo IS NOT NULL THEN
                INSERT INTO a2awire_memos VALUES (c.task_id, c.memo)
                ON CONFLICT (task_id) DO UPDATE SET body = excluded.body;
            END IF;
            IF c.hook_id IS NOT NULL THEN
                PERFORM a2awire_set_hook(c.tenant, c.caller, c.task_id, c.hook_id, c.hook, c.after);
            END IF;
            IF c.after > 0 OR c.hook_id IS NOT NULL THEN
                UPDATE a2awire_hooks SET latest = c.after + c.events WHERE task_id = c.task_id;
                owed := FOUND;
            END IF;
        END IF;
        RETURN NEXT;
    END LOOP;
    PERFORM a2awire_count(moves);
END $$;

CREATE FUNCTION a2awire_set_hook(text, text, text, text, bytea, bigint)
RETURNS void LANGUAGE sql AS $$
    INSERT INTO a2awire_hooks (tenant, caller, task_id, id, sealed, delivered, latest)
    VALUES ($1, $2, $3, $4, $5, $6, $6)
    ON CONFLICT (task_id, id) DO UPDATE SET sealed = $5, failures = 0, due = 0, holder = NULL
$$;

-- Locks the task, so that no event can slip between reading `seq` and the hook's existence.
CREATE FUNCTION a2awire_put_hook(text, text, text, text, bytea, integer)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    newest bigint;
BEGIN
    SELECT seq INTO newest FROM a2awire_tasks WHERE tenant = $1 AND caller = $2 AND id = $3
    FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    IF (SELECT count(*) FROM a2awire_hooks WHERE task_id = $3 AND id <> $4) >= $6 THEN
        RETURN false;
    END IF;
    PERFORM a2awire_set_hook($1, $2, $3, $4, $5, newest);
    RETURN true;
END $$;

SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

CREATE TYPE public.a2awire_change AS (
	tenant text,
	caller text,
	task_id text COLLATE pg_catalog."C",
	context_id text,
	attempt text,
	after bigint,
	opens boolean,
	events integer,
	size bigint,
	state integer,
	updated bigint,
	memo bytea,
	send_key bytea,
	hook_id text,
	hook bytea,
	run_ends integer[],
	run_artifacts boolean[],
	run_bodies bytea[]
);

CREATE FUNCTION public.a2awire_commit(changes public.a2awire_change[], lease double precision, dedupe_window double precision) RETURNS TABLE(outcome integer, owed boolean)
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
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

SET default_tablespace = '';

SET default_table_access_method = heap;

CREATE TABLE public.a2awire_counts (
    tenant text NOT NULL COLLATE pg_catalog."C",
    caller text NOT NULL COLLATE pg_catalog."C",
    state integer NOT NULL,
    shard integer NOT NULL,
    tasks bigint NOT NULL
)
WITH (fillfactor='20');

CREATE FUNCTION public.a2awire_count(moves public.a2awire_counts[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    INSERT INTO a2awire_counts AS counts
    SELECT tenant, caller, state, pg_backend_pid() % 8, sum(tasks) FROM unnest(moves)
    GROUP BY tenant, caller, state HAVING sum(tasks) <> 0 ORDER BY tenant, caller, state
    ON CONFLICT (tenant, caller, state, shard) DO UPDATE SET tasks = counts.tasks + excluded.tasks;
END $$;

CREATE FUNCTION public.a2awire_count_gone() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
BEGIN
    PERFORM a2awire_count(array_agg((tenant, caller, state, 0, -1)::a2awire_counts)) FROM gone;
    RETURN NULL;
END $$;

CREATE FUNCTION public.a2awire_put_hook(text, text, text, text, bytea, integer) RETURNS boolean
    LANGUAGE plpgsql
    AS $_$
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
END $_$;

CREATE FUNCTION public.a2awire_refuse_change() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
BEGIN
    RAISE EXCEPTION 'a terminal task never changes';
END $$;

CREATE FUNCTION public.a2awire_set_hook(text, text, text, text, bytea, bigint) RETURNS void
    LANGUAGE sql
    AS $_$
    INSERT INTO a2awire_hooks (tenant, caller, task_id, id, sealed, delivered, latest)
    VALUES ($1, $2, $3, $4, $5, $6, $6)
    ON CONFLICT (task_id, id) DO UPDATE SET sealed = $5, failures = 0, due = 0, holder = NULL
$_$;

CREATE TABLE public.a2awire_events (
    task_id text NOT NULL COLLATE pg_catalog."C",
    last bigint NOT NULL,
    artifacts boolean NOT NULL,
    body bytea NOT NULL
);

CREATE TABLE public.a2awire_hooks (
    task_id text NOT NULL COLLATE pg_catalog."C",
    id text NOT NULL COLLATE pg_catalog."C",
    tenant text NOT NULL,
    caller text NOT NULL,
    sealed bytea NOT NULL,
    delivered bigint NOT NULL,
    latest bigint NOT NULL,
    failures integer DEFAULT 0 NOT NULL,
    due double precision DEFAULT 0 NOT NULL,
    holder text
);

CREATE TABLE public.a2awire_memos (
    task_id text NOT NULL COLLATE pg_catalog."C",
    body bytea NOT NULL
);

CREATE TABLE public.a2awire_schema (
    version integer
);

CREATE TABLE public.a2awire_sends (
    key bytea NOT NULL,
    task_id text COLLATE pg_catalog."C",
    reply bytea,
    expires double precision NOT NULL,
    CONSTRAINT a2awire_sends_check CHECK (((task_id IS NULL) <> (reply IS NULL)))
);

CREATE TABLE public.a2awire_tasks (
    id text NOT NULL COLLATE pg_catalog."C",
    tenant text NOT NULL COLLATE pg_catalog."C",
    caller text NOT NULL COLLATE pg_catalog."C",
    context_id text NOT NULL COLLATE pg_catalog."C",
    state integer NOT NULL,
    updated bigint NOT NULL,
    seq bigint NOT NULL,
    size bigint NOT NULL,
    attempt text NOT NULL,
    leased_until double precision NOT NULL,
    CONSTRAINT a2awire_tasks_state_check CHECK (((state >= 1) AND (state <= 8)))
)
WITH (fillfactor='90');

COPY public.a2awire_counts (tenant, caller, state, shard, tasks) FROM stdin;
		3	0	1
		6	0	1
		1	0	0
		2	0	1
\.

COPY public.a2awire_events (task_id, last, artifacts, body) FROM stdin;
01a2cb11-4cb8-756b-99e7-37ff0ccde926	1	f	\\x0000008d0a8a010a2430316132636231312d346362382d373536622d393965372d3337666630636364653932361209636f6d706c657465641a1008011a0c088691d8d9061080c4b39c012a450a0666696e6973681209636f6d706c657465641a2430316132636231312d346362382d373536622d393965372d33376666306363646539323620012a080a0666696e697368
01a2cb11-4cb8-756b-99e7-37ff0ccde926	2	f	\\x000000451a430a2430316132636231312d346362382d373536622d393965372d3337666630636364653932361209636f6d706c657465641a1008021a0c088691d8d90610c0d4ebc601
01a2cb11-4cb8-756b-99e7-37ff0ccde926	4	t	\\x0000006722650a2430316132636231312d346362382d373536622d393965372d3337666630636364653932361209636f6d706c657465641a320a2630316132636231312d346362382d373536622d393965372d3337666630636364653932362e3122080a066669727374200000006922670a2430316132636231312d346362382d373536622d393965372d3337666630636364653932361209636f6d706c657465641a320a2630316132636231312d346362382d373536622d393965372d3337666630636364653932362e3122080a067365636f6e642001
01a2cb11-4cb8-756b-99e7-37ff0ccde926	5	f	\\x000000451a430a2430316132636231312d346362382d373536622d393965372d3337666630636364653932361209636f6d706c657465641a1008031a0c088691d8d90610c0d4ebc601
01a2cb11-4d1c-79d4-b7a0-62477a652bef	1	f	\\x000000a20a9f010a2430316132636231312d346431632d373964342d623761302d36323437376136353262656612067061757365641a1008011a0c088691d8d9061080868bcc012a5d0a2434396164643061352d386563612d343863372d386231632d64356430376336386361326612067061757365641a2430316132636231312d346431632d373964342d623761302d36323437376136353262656620012a050a0361736b
01a2cb11-4d1c-79d4-b7a0-62477a652bef	2	f	\\x000000421a400a2430316132636231312d346431632d373964342d623761302d36323437376136353262656612067061757365641a1008021a0c088691d8d90610c0c99ed301
01a2cb11-4d1c-79d4-b7a0-62477a652bef	3	t	\\x0000006422620a2430316132636231312d346431632d373964342d623761302d36323437376136353262656612067061757365641a320a2630316132636231312d346431632d373964342d623761302d3632343737613635326265662e3122080a06666972737420
01a2cb11-4d1c-79d4-b7a0-62477a652bef	4	f	\\x000000a41aa1010a2430316132636231312d346431632d373964342d623761302d36323437376136353262656612067061757365641a710806125f0a2430316132636231312d346432632d373030382d623337332d39663539363932306430653112067061757365641a2430316132636231312d346431632d373964342d623761302d36323437376136353262656620022a070a05776861743f1a0c088691d8d9061080cedbd301
01a2cb11-4d62-73dd-a2c6-df84b93472cc	1	f	\\x000000a50aa2010a2430316132636231312d346436322d373364642d613263362d6466383462393334373263631207776f726b696e671a1008011a0c088691d8d9061080c1bbed012a5f0a2466386566313262382d393838632d346661322d623365382d3931383935623435663934311207776f726b696e671a2430316132636231312d346436322d373364642d613263362d64663834623933343732636320012a060a0468616e67
01a2cb11-4d62-73dd-a2c6-df84b93472cc	2	f	\\x000000431a410a2430316132636231312d346436322d373364642d613263362d6466383462393334373263631207776f726b696e671a1008021a0c088691d8d9061080d3afef01
01a2cb11-4d62-73dd-a2c6-df84b93472cc	3	t	\\x0000006522630a2430316132636231312d346436322d373364642d613263362d6466383462393334373263631207776f726b696e671a320a2630316132636231312d346436322d373364642d613263362d6466383462393334373263632e3122080a06666972737420
01a2cb11-4d62-73dd-a2c6-df84b93472cc	4	t	\\x0000006822660a2430316132636231312d346436322d373364642d613263362d6466383462393334373263631207776f726b696e671a330a2630316132636231312d346436322d373364642d613263362d6466383462393334373263632e3122090a07756e73617665642001
\.

COPY public.a2awire_hooks (task_id, id, tenant, caller, sealed, delivered, latest, failures, due, holder) FROM stdin;
01a2cb11-4d1c-79d4-b7a0-62477a652bef	hook			\\x0167414141414142724e67694771546c6577786d4b625a63357266306f6f344f7a443645624861596e424b4a464b56466541712d76647965567a5f533853795643495667573775576b59795a5a7638714b4a743634535247387842686a553259614e6a54683779627768654873543933355848445a346557664e64354b79395a57384841677259346435507862	0	4	0	0	\N
\.

COPY public.a2awire_memos (task_id, body) FROM stdin;
01a2cb11-4d1c-79d4-b7a0-62477a652bef	\\x7b227374617465223a7b226b657074223a22706175736564207374617465227d2c22636865636b706f696e74223a332c22617274696661637473223a312c226f7574707574223a2230316132636231312d346431632d373964342d623761302d3632343737613635326265662e31222c22657874656e73696f6e73223a5b5d2c22726572756e73223a307d
01a2cb11-4d62-73dd-a2c6-df84b93472cc	\\x7b227374617465223a7b226b657074223a227361766564207374617465227d2c22636865636b706f696e74223a332c22617274696661637473223a312c226f7574707574223a2230316132636231312d346436322d373364642d613263362d6466383462393334373263632e31222c22657874656e73696f6e73223a5b5d2c22726572756e73223a307d
\.

COPY public.a2awire_schema (version) FROM stdin;
1
\.

COPY public.a2awire_sends (key, task_id, reply, expires) FROM stdin;
\\x1059035cf0434b71f2c9f03ec904d467	01a2cb11-4cb8-756b-99e7-37ff0ccde926	\N	4952303238.396584
\\x13142096505c60168bf7773f1b8d603d	01a2cb11-4d1c-79d4-b7a0-62477a652bef	\N	4952303238.440569
\\xa0d9027e948be609e60d18367700f184	01a2cb11-4d62-73dd-a2c6-df84b93472cc	\N	4952303238.500557
\.

COPY public.a2awire_tasks (id, tenant, caller, context_id, state, updated, seq, size, attempt, leased_until) FROM stdin;
01a2cb11-4cb8-756b-99e7-37ff0ccde926			completed	3	1798703238417611	5	487	7f3e2d06cae5.0	0
01a2cb11-4d1c-79d4-b7a0-62477a652bef			paused	6	1798703238444395	4	492	7f3e2d06cae5.1	0
01a2cb11-4d62-73dd-a2c6-df84b93472cc			working	2	1798703238502278	4	437	7f3e2d06cae5.2	0
\.

ALTER TABLE ONLY public.a2awire_counts
    ADD CONSTRAINT a2awire_counts_pkey PRIMARY KEY (tenant, caller, state, shard);

ALTER TABLE ONLY public.a2awire_events
    ADD CONSTRAINT a2awire_events_pkey PRIMARY KEY (task_id, last);

ALTER TABLE ONLY public.a2awire_hooks
    ADD CONSTRAINT a2awire_hooks_pkey PRIMARY KEY (task_id, id);

ALTER TABLE ONLY public.a2awire_memos
    ADD CONSTRAINT a2awire_memos_pkey PRIMARY KEY (task_id);

ALTER TABLE ONLY public.a2awire_sends
    ADD CONSTRAINT a2awire_sends_pkey PRIMARY KEY (key);

ALTER TABLE ONLY public.a2awire_tasks
    ADD CONSTRAINT a2awire_tasks_pkey PRIMARY KEY (id);

CREATE INDEX a2awire_hooks_owed ON public.a2awire_hooks USING btree (due) WHERE (delivered < latest);

CREATE INDEX a2awire_sends_by_expiry ON public.a2awire_sends USING btree (expires);

CREATE INDEX a2awire_tasks_by_context ON public.a2awire_tasks USING btree (tenant, caller, context_id, updated, id) WHERE ((tenant || ''::text) <> '/context'::text);

CREATE INDEX a2awire_tasks_by_state ON public.a2awire_tasks USING btree (tenant, caller, state, updated, id) WHERE ((tenant || ''::text) <> '/state'::text);

CREATE INDEX a2awire_tasks_by_time ON public.a2awire_tasks USING btree (tenant, caller, updated, id) WHERE ((tenant || ''::text) <> '/time'::text);

CREATE INDEX a2awire_tasks_finished ON public.a2awire_tasks USING btree (updated) WHERE ((state = ANY (ARRAY[3, 4, 5, 7])) AND ((tenant || ''::text) <> '/finished'::text));

CREATE INDEX a2awire_tasks_running ON public.a2awire_tasks USING btree (updated) WHERE (state = ANY (ARRAY[1, 2]));

CREATE TRIGGER a2awire_count_gone AFTER DELETE ON public.a2awire_tasks REFERENCING OLD TABLE AS gone FOR EACH STATEMENT EXECUTE FUNCTION public.a2awire_count_gone();

CREATE TRIGGER a2awire_tasks_end_once BEFORE UPDATE ON public.a2awire_tasks FOR EACH ROW WHEN ((old.state = ANY (ARRAY[3, 4, 5, 7]))) EXECUTE FUNCTION public.a2awire_refuse_change();

ALTER TABLE ONLY public.a2awire_events
    ADD CONSTRAINT a2awire_events_task_id_fkey FOREIGN KEY (task_id) REFERENCES public.a2awire_tasks(id) ON DELETE CASCADE;

ALTER TABLE ONLY public.a2awire_hooks
    ADD CONSTRAINT a2awire_hooks_task_id_fkey FOREIGN KEY (task_id) REFERENCES public.a2awire_tasks(id) ON DELETE CASCADE;

ALTER TABLE ONLY public.a2awire_memos
    ADD CONSTRAINT a2awire_memos_task_id_fkey FOREIGN KEY (task_id) REFERENCES public.a2awire_tasks(id) ON DELETE CASCADE;

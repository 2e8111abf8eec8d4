-- $1 our publication, $2 the app's schema, $3 its tables (ours first), $4 providers' roles.
-- Any role may run this, on versions that we do not support too.
SELECT json_build_object(
  'version', current_setting('server_version_num')::int,
  'role', current_user,
  'database', current_database(),
  'encoding', current_setting('server_encoding'),
  'standby', pg_is_in_recovery(),
  'read_only', current_setting('default_transaction_read_only')::bool,
  'logical_wal', current_setting('wal_level') = 'logical',
  'max_slots', current_setting('max_replication_slots')::int,
  'max_senders', current_setting('max_wal_senders')::int,
  'senders', (SELECT count(*) FROM pg_stat_replication),
  'slots', array(
    SELECT json_build_object(
      'name', slot_name,
      'in_this_database', database IS NOT DISTINCT FROM current_database(),
      'active', active)
    FROM pg_replication_slots ORDER BY slot_name),
  'provider_roles', array(SELECT rolname FROM pg_roles WHERE rolname = any($4::text[])),
  'may_replicate', EXISTS (
    SELECT FROM pg_roles
    WHERE rolname = current_user AND (rolsuper OR rolreplication)
       OR rolname = 'rds_replication' AND pg_has_role(oid, 'USAGE')),
  'may_create', has_database_privilege(current_database(), 'CREATE'),
  'denied_emit', (
    SELECT min(oid::regprocedure::text) FROM pg_proc
    WHERE proname = 'pg_logical_emit_message' AND proargtypes[2] = 'text'::regtype
      AND pronamespace = 'pg_catalog'::regnamespace AND NOT has_function_privilege(oid, 'EXECUTE')),
  'owns_publication', (SELECT pg_has_role(pubowner, 'USAGE') FROM pg_publication WHERE pubname = $1),
  'app_schema', (
    SELECT json_build_object(
      'may_use', has_schema_privilege(n.oid, 'USAGE'),
      'may_create', has_schema_privilege(n.oid, 'CREATE'),
      'has_all_tables',
        $3::text[] <@ array(SELECT relname::text FROM pg_class WHERE relnamespace = n.oid),
      'may_store_client_schemas', NOT EXISTS (
        SELECT FROM pg_class c, unnest('{SELECT,INSERT,UPDATE,DELETE}'::text[]) AS needed
        WHERE relnamespace = n.oid AND relname = ($3::text[])[1]
          AND NOT has_table_privilege(c.oid, needed)))
    FROM pg_namespace n WHERE nspname = $2),
  'publications', array(SELECT pubname FROM pg_publication),
  'event_triggers', array(SELECT evtname FROM pg_event_trigger ORDER BY evtname)
)::text

-- Changes whenever a catalog row that read.sql depends on does, at a fraction of its cost.
with tables as (
  select oid, xmin from pg_class where oid >= 16384 and relkind in ('r', 'p', 'f', 'c', 'v') and relpersistence <> 't'
)
select coalesce(sum(hashint8extended(xmin::text::int8, 0)), 0)::text from (
  select xmin from tables
  union all select xmin from pg_attribute where attrelid >= 16384 and attnum > 0 and attrelid in (select oid from tables)
  union all select xmin from pg_index where indrelid >= 16384 and indrelid in (select oid from tables)
  union all select xmin from pg_rewrite where ev_class >= 16384 and ev_class in (select oid from tables)
  union all select xmin from pg_inherits
  union all select xmin from pg_enum
  union all select xmin from pg_namespace
  union all select xmin from pg_publication
  union all select xmin from pg_publication_rel
  union all select xmin from pg_publication_namespace
) stamps

-- One statement, so one snapshot. It calls nothing that locks a table, so it answers during a migration.
-- $1: publication names. $2: schemas whose tables are candidates for our own publication. $3: views to sync.
with recursive pub as (
  select * from pg_publication where pubname = any($1::text[])
), view_reads as not materialized (
  select w.ev_class as view, d.refobjid as relation, d.refobjsubid as attnum
  from pg_rewrite w
  join pg_class v on v.oid = w.ev_class and v.relkind = 'v'
  join pg_depend d on d.classid = 'pg_rewrite'::regclass and d.objid = w.oid and d.refclassid = 'pg_class'::regclass
  where w.rulename = '_RETURN'
), reached(oid) as (
  -- The views to sync, and whatever they read.
  select c.oid from pg_class c join pg_namespace n on n.oid = c.relnamespace
  where c.relkind = 'v' and c.oid >= 16384 and c.relpersistence <> 't'
    and case n.nspname when 'public' then c.relname::text else n.nspname || '.' || c.relname end = any($3::text[])
  union
  select relation from reached join view_reads on view = reached.oid where relation >= 16384
), read_column as (
  select relation, attnum from reached join view_reads on view = reached.oid
), text_order as (
  select oid, case when not collisdeterministic then 'nondeterministic' when collprovider = 'd' then 'default'
    when collprovider = 'c' and collcollate in ('C', 'POSIX') and collctype in ('C', 'POSIX')
      and getdatabaseencoding() = 'UTF8' then 'bytes' else 'locale' end as kind
  from pg_collation where cardinality($3::text[]) > 0
    and oid in (select attcollation from pg_attribute join reached on reached.oid = attrelid)
), member(oid) as (
  select c.oid from pg_class c join pg_namespace n on n.oid = c.relnamespace
  where c.relkind in ('r', 'p') and c.oid >= 16384 and c.relpersistence <> 't' and (
    n.nspname = any($2::text[])
    or c.oid in (select oid from reached)
    or exists (select from pub where puballtables)
    or c.oid in (select prrelid from pg_publication_rel join pub on pub.oid = prpubid)
    or n.oid in (select pnnspid from pg_publication_namespace join pub on pub.oid = pnpubid))
  union
  select c.oid from member m
  join pg_inherits i on i.inhparent = m.oid
  join pg_class c on c.oid = i.inhrelid and c.relispartition
), administrator(oid) as (
  -- The owners whose rights go beyond their own objects, by themselves or through a role that they are in.
  select o.oid from pg_roles o
  where o.oid in (select relowner from pg_class join member using (oid)) and exists (
    select from pg_roles r where pg_has_role(o.oid, r.oid, 'member') and r.rolname <> 'pg_database_owner'
      and (r.rolsuper or r.rolcreaterole or r.rolname ~ '^pg_|superuser$|^azure_pg_admin$'))
), used_type(oid) as (
  select atttypid from pg_attribute join member m on m.oid = attrelid where attnum > 0 and not attisdropped
  union
  select atttypid from pg_attribute join reached r on r.oid = attrelid where attnum > 0 and not attisdropped
  union
  select case t.typtype when 'd' then t.typbasetype else t.typelem end from used_type u join pg_type t on t.oid = u.oid
)
select json_build_object(
  'role', current_user,
  'sorts_by_bytes', (
    select datlocprovider = 'c' and datcollate in ('C', 'POSIX') and datctype in ('C', 'POSIX') and getdatabaseencoding() = 'UTF8'
    from pg_database where datname = current_database()),
  'views', array(
    select json_build_object(
      'oid', v.oid::int8, 'schema', n.nspname, 'name', v.relname,
      'reads', array(select distinct relation::int8 from view_reads where view = v.oid),
      -- Its SQL has the names of all that it refers to, of their columns, and of enums' labels.
      'stamp', md5(concat(w.oid, ':', w.xmin, (select sum(hashtext(xmin::text)) from pg_enum), array(
        select refobjid::regtype::text from pg_depend
        where classid = 'pg_rewrite'::regclass and objid = w.oid and refclassid = 'pg_type'::regclass order by 1), array(
        select attrelid::regclass || '.' || attname from pg_attribute
        where attnum > 0 and attrelid in (select relation from view_reads where view = v.oid union select v.oid)
        order by attrelid, attnum))),
      'secured', (
        select min(t.oid::regclass::text) from view_reads join pg_class t on t.oid = relation, pg_roles o
        where view = v.oid and t.relrowsecurity and o.oid = v.relowner and not (o.rolsuper or o.rolbypassrls)
          and (t.relforcerowsecurity or not pg_has_role(o.oid, t.relowner, 'usage'))
          and not exists (select from pg_options_to_table(v.reloptions)
                          where case option_name when 'security_invoker' then option_value::bool end)),
      'columns', array(
        select json_build_object(
          'number', a.attnum, 'name', a.attname, 'type_oid', a.atttypid::int8, 'modifier', a.atttypmod,
          'order', coalesce((select kind from text_order where oid = a.attcollation), 'default'))
        from pg_attribute a where a.attrelid = v.oid and a.attnum > 0 order by a.attnum))
    from reached r
    join pg_class v on v.oid = r.oid and v.relkind = 'v'
    join pg_namespace n on n.oid = v.relnamespace
    join pg_rewrite w on w.ev_class = v.oid and w.rulename = '_RETURN'
    order by v.oid),
  'publications', array(
    select json_build_object(
      'oid', p.oid::int8, 'stamp', p.xmin::text, 'name', p.pubname, 'all_tables', p.puballtables,
      'via_root', p.pubviaroot, 'all_actions', p.pubinsert and p.pubupdate and p.pubdelete and p.pubtruncate,
      'generated', coalesce(to_jsonb(p) ->> 'pubgencols' = 's', false),
      'schemas', (select coalesce(json_object_agg(pnnspid, s.oid::int8), '{}')
                  from pg_publication_namespace s where pnpubid = p.oid),
      'tables', (select coalesce(json_object_agg(prrelid, json_build_object(
                   'oid', r.oid::int8, 'columns', prattrs::int2[],
                   -- A filter that depends on a type only names its entry's handle, and passes every row.
                   'filtered', prqual is not null and not exists (
                     select from pg_depend where classid = 'pg_publication_rel'::regclass and objid = r.oid
                       and refclassid = 'pg_type'::regclass))), '{}')
                 from pg_publication_rel r where prpubid = p.oid),
      'omitted', array(select prrelid::int8 from pg_publication_rel r
                       where p.puballtables and prpubid = p.oid))
    from pg_publication p where pubname = any($1::text[]) order by p.pubname),
  'types', (
    select coalesce(json_object_agg(t.oid, json_build_object(
      'name', t.typname, 'sql_name', format_type(t.oid, null),
      'base', nullif(t.typbasetype::int8, 0),
      'element', case when t.typtype = 'b' and t.typinput = 'array_in'::regproc then t.typelem::int8 end,
      'delimiter', ascii(t.typdelim::text), 'relation', nullif(t.typrelid::int8, 0),
      'fields', (select sum(hashtextextended(attnum || ':' || atttypid, 0))::text
                 from pg_attribute where attrelid = t.typrelid and attnum > 0),
      'labels', case t.typtype when 'e' then (
        select coalesce(json_object_agg(enumlabel, e.oid || ':' || e.xmin::text), '{}')
        from pg_enum e where enumtypid = t.oid) end)), '{}')
    from pg_type t join used_type u on u.oid = t.oid),
  'relations', array(
    select json_build_object(
      'oid', c.oid::int8, 'schema_oid', n.oid::int8, 'schema', n.nspname, 'name', c.relname,
      'in_view', c.oid in (select oid from reached),
      'partitioned', c.relkind = 'p', 'logged', c.relpersistence = 'p' and c.relkind <> 'f',
      'file', c.relfilenode::int8, 'identity', c.relreplident, 'estimated_rows', greatest(c.reltuples, 0)::int8,
      'parent', i.inhparent::int8, 'attached', i.xmin::text || i.inhdetachpending,
      'detaching', coalesce(i.inhdetachpending, false),
      'heir', (select min(h.oid::regclass::text) from pg_inherits join pg_class h on h.oid = inhrelid
               where c.relkind = 'r' and inhparent = c.oid and h.relpersistence <> 't'),
      'moved', (select min(d.xmin::text) from pg_depend d
                where d.classid = 'pg_class'::regclass and d.objid = c.oid and d.refclassid = 'pg_namespace'::regclass),
      'owner', pg_get_userbyid(c.relowner), 'owned', pg_has_role(c.relowner, 'usage'),
      'owner_is_plain', c.relowner not in (select oid from administrator) and not pg_has_role(c.relowner, current_user, 'member'),
      'schema_usable', coalesce(has_schema_privilege(n.oid, 'usage'), false),
      'row_security', row_security_active(c.oid),
      'wholly_readable', coalesce(has_table_privilege(c.oid, 'select'), false), 'last_attribute', c.relnatts,
      'columns', array(
        select json_build_object(
          'number', a.attnum, 'name', a.attname, 'type_oid', a.atttypid::int8, 'generated', a.attgenerated,
          'modifier', coalesce(nullif(a.atttypmod, -1), (select typtypmod from pg_type where oid = a.atttypid), -1),
          'stamp', a.xmin::text, 'missing', case when a.atthasmissing then array_to_string(a.attmissingval, '') end,
          'not_null', a.attnotnull and not exists (
            select from pg_constraint k
            where k.conrelid = c.oid and k.contype = 'n' and not k.convalidated and k.conkey[1] = a.attnum),
          'order', coalesce((select kind from text_order where oid = a.attcollation), 'default'),
          'in_view', (c.oid, a.attnum) in (select relation, attnum from read_column),
          'readable', coalesce(has_column_privilege(c.oid, a.attnum, 'select'), false))
        from pg_attribute a where a.attrelid = c.oid and a.attnum > 0 and not a.attisdropped order by a.attnum),
      'references', array(select conkey[1] from pg_constraint where conrelid = c.oid and contype = 'f'),
      'lookup_indexes', array(
        select json_build_object(
          'columns', (x.indkey::int2[])[0:x.indnkeyatts - 1], 'options', x.indoption::int2[], 'trigrams', kind.trigrams)
        from pg_index x, lateral (
          select bool_or(opcname in ('gin_trgm_ops', 'gist_trgm_ops')) as trigrams, bool_and(amname in ('btree', 'hash')) as plain
          from pg_opclass o join pg_am a on a.oid = opcmethod where o.oid = any(x.indclass::oid[])) kind
        where x.indrelid = c.oid and x.indisvalid and not (x.indisprimary and c.relkind = 'r') and (kind.trigrams or kind.plain)
        order by x.indexrelid),
      'unique_indexes', array(
        select json_build_object(
          'name', (select relname from pg_class where oid = x.indexrelid),
          'columns', (x.indkey::int2[])[0:x.indnkeyatts - 1],
          'primary', x.indisprimary, 'identity', x.indisreplident, 'immediate', x.indimmediate)
        from pg_index x
        where x.indrelid = c.oid and x.indisunique and x.indisvalid and x.indpred is null and x.indexprs is null))
    from member m
    join pg_class c on c.oid = m.oid
    join pg_namespace n on n.oid = c.relnamespace
    left join pg_inherits i on i.inhrelid = c.oid and c.relispartition
    order by c.oid)
)::text

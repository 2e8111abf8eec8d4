import {readFile} from 'node:fs/promises';
import pg from 'pg';

/** Connects and defines the views. The first run also creates and fills the tables. */
export async function openDatabase(connectionString: string): Promise<pg.Pool> {
  const pool = new pg.Pool({connectionString});
  // The pool replaces an idle connection that Postgres closed; unheard, the event ends the process.
  pool.on('error', () => {});
  const {rows} = await pool.query(`select to_regclass('messages') is null as empty`);
  const names = [...(rows[0].empty ? ['schema.sql', 'seed.sql'] : []), 'views.sql'];
  const scripts = names.map(name => readFile(new URL(name, import.meta.url), 'utf8'));
  // Sent as one string, they run as one transaction.
  await pool.query((await Promise.all(scripts)).join('\n'));
  return pool;
}

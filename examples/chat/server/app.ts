import {once} from 'node:events';
import {createServer, type Server} from 'node:http';
import {getRequestListener} from '@hono/node-server';
import {mustGetMutator, mustGetQuery} from '@rocicorp/zero';
import {handleMutateRequest, handleQueryRequest} from '@rocicorp/zero/server';
import {zeroNodePg} from '@rocicorp/zero/server/adapters/pg';
import {Hono} from 'hono';
import {createMiddleware} from 'hono/factory';
import type {Pool} from 'pg';
import {userFor} from '../shared/accounts.ts';
import {mutators} from '../shared/mutators.ts';
import {queries} from '../shared/queries.ts';
import {schema, type Context} from '../shared/schema.ts';
import {pages} from './pages.ts';

const signedIn = createMiddleware<{Variables: Context}>(async (c, next) => {
  const userID = userFor(c.req.header('Authorization'));
  if (!userID) return c.json({error: 'This is not the token of a demo account.'}, 401);
  c.set('userID', userID);
  await next();
});

/** Serves the page, and the two endpoints that Syncline calls, on loopback. */
export async function serveApp(options: {port: number; database: Pool; cacheURL: string}): Promise<Server> {
  const dbProvider = zeroNodePg(schema, options.database);
  const app = new Hono();

  app.post('/query', signedIn, async c => {
    const {userID} = c.var;
    const reply = await handleQueryRequest({
      request: c.req.raw,
      schema,
      userID,
      logLevel: 'warn',
      handler: (name, args) => mustGetQuery(queries, name).fn({args, ctx: {userID}}),
    });
    return Response.json(reply);
  });

  app.post('/mutate', signedIn, async c => {
    const {userID} = c.var;
    const reply = await handleMutateRequest({
      request: c.req.raw,
      dbProvider,
      userID,
      logLevel: 'error',
      handler: transact => transact((tx, name, args) => mustGetMutator(mutators, name).fn({tx, args, ctx: {userID}})),
    });
    return Response.json(reply);
  });

  app.route('/', await pages(options.cacheURL));
  const server = createServer(getRequestListener(app.fetch)).listen(options.port, '127.0.0.1');
  await once(server, 'listening');
  return server;
}

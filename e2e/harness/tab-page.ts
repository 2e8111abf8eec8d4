// The script of the page that `openTab` loads.
import * as zero from '@rocicorp/zero';
import {queryNamed} from '../fixture/definitions.ts';
import {Session} from './session.ts';

const views = {};
const mutations = [];
let session;

globalThis.tab = {
  async start(options) {
    session = new Session(zero, options);
    return {clientID: session.zero.clientID, clientGroupID: await session.zero.clientGroupID};
  },
  watch(name, options) {
    views[name] = session.watch(queryNamed(name), options);
  },
  view(name) {
    const {rows, type, history} = views[name];
    return {rows, type, history};
  },
  async mutate(name, args) {
    mutations.push(session.mutate(name, args));
    await mutations.at(-1).applied;
  },
  outcomes: () => mutations.map(({outcome}) => outcome?.type),
  reloads: () => session.reloads,
};

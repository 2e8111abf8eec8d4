// Loaded into zero-cache, which listens on every interface and has no setting for it.
import {Server} from 'node:net';

const {listen} = Server.prototype;
Server.prototype.listen = function (options, ...rest) {
  return listen.call(this, options?.host === '::' ? {...options, host: '127.0.0.1'} : options, ...rest);
};

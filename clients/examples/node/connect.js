// A DEALER to the daemon: over TCP with FUSIOND_CREDENTIALS, or else to the local socket.
import { readFileSync } from "node:fs";
import { homedir } from "node:os";
import { Dealer } from "zeromq";

export function connect() {
  const { FUSIOND_CREDENTIALS: path, FUSIOND_ENDPOINT: endpoint, XDG_STATE_HOME } = process.env;
  const socket = new Dealer({ linger: 0, receiveTimeout: 2000 });
  const key = path && JSON.parse(readFileSync(path, "utf8"));
  if (key) {
    socket.curveServerKey = key.server_key;
    socket.curvePublicKey = key.public_key;
    socket.curveSecretKey = key.secret_key;
  }
  const state = XDG_STATE_HOME || `${homedir()}/.local/state`;
  socket.connect(endpoint || key?.endpoints[0] || `ipc://${state}/fusiond/sock`);
  return socket;
}

export async function receiveOrNothing(socket) {
  try {
    return (await socket.receive())[0];
  } catch (error) {
    if (error.code !== "EAGAIN") throw error;
  }
}

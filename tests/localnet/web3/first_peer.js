// A peer that behaves as the protocol's first implementation does, limits and all.
//   node first_peer.js URL KEY_FILE ask ADDRESS LAMPORTS QUESTION    prints the answer's envelope
//   node first_peer.js URL KEY_FILE serve                            answers one question
import fs from "node:fs";
import * as web3 from "@solana/web3.js";

const MEMO_V3 = new web3.PublicKey("MemoSq4gqABAXKb96qnH8TysNcWxMyWCqXgDLGmfcHr");
const [url, keyFile, role, ...rest] = process.argv.slice(2);
const connection = new web3.Connection(url, "confirmed");
const me = web3.Keypair.fromSecretKey(Uint8Array.from(JSON.parse(fs.readFileSync(keyFile))));
const pause = () => new Promise((resolve) => setTimeout(resolve, 100));

// A legacy transaction with the default compute limit. The envelope has no signature, and its time is in milliseconds.
async function post(recipient, fields, ...others) {
  const envelope = { version: "0.1.0", type: "aMessage", timestamp: Date.now(), sender: me.publicKey.toBase58() };
  const data = Buffer.from(JSON.stringify({ ...envelope, recipients: [recipient], ...fields }));
  const transaction = new web3.Transaction().add({ programId: MEMO_V3, keys: [], data }, ...others);
  const signature = await connection.sendTransaction(transaction, [me]);
  while (!["confirmed", "finalized"].includes((await connection.getSignatureStatus(signature)).value?.confirmationStatus)) {
    await pause();
  }
}

// It reads only whole envelopes, in Memo v3, in legacy or v0 transactions.
async function find(address, wanted) {
  for (;; await pause()) {
    for (const { signature, err } of await connection.getSignaturesForAddress(address)) {
      const found = await connection.getTransaction(signature, { maxSupportedTransactionVersion: 0 }).catch(() => null);
      if (err || !found) continue;
      const { staticAccountKeys: keys, compiledInstructions } = found.transaction.message;
      for (const { programIdIndex, data } of compiledInstructions) {
        const text = Buffer.from(data).toString();
        if (!keys[programIdIndex].equals(MEMO_V3) || !text.startsWith("{")) continue;
        const envelope = JSON.parse(text);
        const at = keys.findIndex((key) => key.equals(me.publicKey));
        const gained = at < 0 ? 0 : found.meta.postBalances[at] - found.meta.preBalances[at];
        if (envelope.sender === keys[0].toBase58() && wanted(envelope)) return { envelope, gained };
      }
    }
  }
}

async function ask(address, amount, query) {
  const [toPubkey, lamports, messageId] = [new web3.PublicKey(address), Number(amount), `msg_${Date.now()}`];
  const compensation = { amount: lamports / web3.LAMPORTS_PER_SOL, terms: "fixed" };
  const content = { action: "CHAT_QUERY", parameters: { query }, compensation };
  const payment = web3.SystemProgram.transfer({ fromPubkey: me.publicKey, toPubkey, lamports });
  await post(address, { messageType: "request", messageId, content }, payment);
  return find(toPubkey, (envelope) => envelope.referenceId === messageId);
}

// Its answer has no messageId, and does not name the asker's account.
async function serve() {
  const request = await find(me.publicKey, (envelope) => envelope.content.action === "CHAT_QUERY");
  const { sender, messageId, content } = request.envelope;
  const response = { answer: `You asked: ${content.parameters.query}` };
  await post(sender, { messageType: "response", referenceId: messageId, content: { action: "CHAT_RESPONSE", response } });
  return request;
}

(role === "ask" ? ask(...rest) : serve()).then((result) => console.log(JSON.stringify(result)));

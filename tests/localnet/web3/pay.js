// Pays twice through the node at argv[2] with stock web3.js, and prints what it reads back.
import web3 from "@solana/web3.js";

const { LAMPORTS_PER_SOL: SOL } = web3;
const connection = new web3.Connection(process.argv[2], "confirmed");
const alice = web3.Keypair.generate();
const bob = web3.Keypair.generate().publicKey;

const payment = (sol, text) => [
  web3.SystemProgram.transfer({ fromPubkey: alice.publicKey, toPubkey: bob, lamports: sol * SOL }),
  new web3.TransactionInstruction({
    programId: new web3.PublicKey("MemoSq4gqABAXKb96qnH8TysNcWxMyWCqXgDLGmfcHr"),
    keys: [],
    data: Buffer.from(text),
  }),
];
const sendLegacy = (instructions) =>
  web3.sendAndConfirmTransaction(connection, new web3.Transaction().add(...instructions), [alice]);

const notified = new Promise((resolve) => connection.onAccountChange(bob, resolve));
await connection.confirmTransaction(await connection.requestAirdrop(alice.publicKey, 10 * SOL));
await sendLegacy(payment(1, "legacy"));

const latest = await connection.getLatestBlockhash();
const message = { payerKey: alice.publicKey, recentBlockhash: latest.blockhash, instructions: payment(2, "v0") };
const versioned = new web3.VersionedTransaction(new web3.TransactionMessage(message).compileToV0Message());
versioned.sign([alice]);
await connection.confirmTransaction({ signature: await connection.sendTransaction(versioned), ...latest });

const overdraft = await sendLegacy(payment(100, "too much")).catch((error) => error);
const rows = await connection.getSignaturesForAddress(bob);
const signatures = rows.map((row) => row.signature);
const plain = await connection.getTransactions(signatures, { maxSupportedTransactionVersion: 0 });
const parsed = await connection.getParsedTransactions(signatures, { maxSupportedTransactionVersion: 0 });

const report = {
  balance: await connection.getBalance(bob),
  notifiedBalance: (await notified).lamports,
  memos: rows.map((row) => row.memo),
  fees: plain.map((each) => each.meta.fee),
  parsedLamports: parsed.map((each) => each.transaction.message.instructions[0].parsed.info.lamports),
  overdraftRefused: overdraft instanceof web3.SendTransactionError,
};
// The open subscription would keep the process alive.
process.stdout.write(JSON.stringify(report), () => process.exit());

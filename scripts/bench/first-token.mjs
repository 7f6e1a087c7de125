// One whole process: it loads a client, starts its server, and says when the first token has come.
const [module, options] = process.argv.slice(2);
const client = await (await import(module)).open(JSON.parse(options));
let said = false;
await client.turn("alpha", "go", () => {
  if (!said) process.stdout.write("token");
  said = true;
});
await client.close();

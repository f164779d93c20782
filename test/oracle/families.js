// For families.py. With no arguments, prints the recipes. With a name and a folder, writes that recipe's checkpoint
// there, from the config and shapes on standard input.
import { json } from "node:stream/consumers";
import { RECIPES, writeCheckpoint } from "../families/checkpoints.js";

const [name, folder] = process.argv.slice(2);
if (name) await writeCheckpoint(folder, name, await json(process.stdin));
else console.log(JSON.stringify(RECIPES));

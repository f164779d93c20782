// Seeded prose for the workloads: plain English that a real tokenizer and model treat as they would any text.
const NAMES = "Ada Bruno Chiara Dev Elif Farid Greta Hugo Imani Jonas Keiko Luis Mara Noor Otto Priya".split(
  " ",
);
const ROLES = "baker nurse pilot teacher farmer lawyer welder painter chemist driver tailor sailor".split(
  " ",
);
const THINGS = "bicycle kettle ladder lamp printer sofa camera tent piano heater drill mirror".split(" ");
const MONTHS = "January February March April May June July August September October".split(" ");
export const CITIES = "Lisbon Oslo Nairobi Osaka Lima Toronto Perth Vienna".split(" ");
export const FAULTS = "late damaged missing noisy".split(" ");

function facts(dice) {
  const [name, role, thing, month, city, fault] = [NAMES, ROLES, THINGS, MONTHS, CITIES, FAULTS].map((list) =>
    dice.pick(list),
  );
  return { name, role, thing, month, city, fault, count: dice.int(2, 90) };
}

const SENTENCES = [
  (f) => `${f.name}, a ${f.role} from ${f.city}, bought a ${f.thing} in ${f.month}.`,
  (f) => `The ${f.thing} that ${f.name} sent to ${f.city} was ${f.fault}, and nobody could say why.`,
  (f) => `By ${f.month} the shop in ${f.city} had sold ${f.count} of them, mostly to one ${f.role}.`,
  (f) => `When asked about the ${f.thing}, the ${f.role} said that it would take ${f.count} days to repair.`,
  (f) => `${f.name} wrote to the office again, because the ${f.thing} was still ${f.fault}.`,
  (f) => `A ${f.role} in ${f.city} keeps a list of ${f.count} things to check before ${f.month}.`,
];

const QUESTIONS = [
  (f) => `What happened to the ${f.thing}?`,
  (f) => `Who lives in ${f.city}, and what do they do?`,
  (f) => `Why did ${f.name} write to the office?`,
  (f) => `What should a ${f.role} do in ${f.month}?`,
];

export function paragraph(dice, sentences) {
  return Array.from({ length: sentences }, () => dice.pick(SENTENCES)(facts(dice))).join(" ");
}

export const question = (dice) => dice.pick(QUESTIONS)(facts(dice));

export function persona(dice) {
  const { name, role, city } = facts(dice);
  return `${name} is a ${role} in ${city}. Help with that work.`;
}

export function complaint(dice) {
  const f = facts(dice);
  return `This is ${f.name} from ${f.city}. My ${f.thing}, order ${f.count}, is ${f.fault}. I would like my money back.`;
}

/** Openings for a model to continue, so that its predictions are compared on varied text. */
export const OPENINGS = [
  "The history of the printing press begins",
  "def merge_sorted(left, right):\n",
  "To make a good lentil soup, first",
  "Dear landlord,\n\nI am writing about",
  "Photosynthesis is the process by which",
  "Once upon a time, a lighthouse keeper",
  "Question: A train travels 120 km in 90 minutes. How fast is it?\nAnswer:",
  "The main causes of inflation are",
  "Review of a camping stove:",
  "SELECT customer_id, COUNT(*)",
  "In the second half, the visiting team",
  "The patient, a 54-year-old man, presented with",
];

// A run that an earlier release began goes on as it began, so that one output never has the answers of two methods.
import type { Identity } from "../../batch/progress-file.js";
import type { BatchFlags } from "./flag-values.js";
import { asksTheSame, wasSampledByDefault } from "./identity.js";
import type { Meter } from "./meter.js";
import type { Method, Settings } from "./settings.js";

/** `earlier` is the identity of the saved rows. */
export function methodFor(
  earlier: Identity | undefined,
  wanted: Settings,
  flags: BatchFlags,
  meter: Meter,
): Method {
  if (!earlier) return wanted;
  const { settings, answers, constrained } = wanted;
  // With another prompt or other choices, no saved row is valid, and --update runs them all as questions.
  if (constrained && asksTheSame(earlier, constrained.settings)) {
    meter.say(
      "An earlier release began this run, and did not tell the model its choices. Any further rows run in that way too. " +
        "For today's method, whose answers are better, add --restart.",
    );
    return constrained;
  }
  if (!wasSampledByDefault(earlier) || flags.temperature !== undefined || flags.choices || flags.questions)
    return wanted;
  meter.say(
    "An earlier release began this run, and sampled its rows at temperature 1. The rest are sampled too. " +
      "For greedy answers, which are now the default, add --restart.",
  );
  const { temperature: _, ...defaults } = settings.defaults;
  return { settings: { ...settings, defaults }, answers };
}

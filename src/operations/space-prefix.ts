// SentencePiece starts a fresh text with a space that is no part of it.

/** Gives a filter for the text's runs. */
export function withoutSpacePrefix(): (run: string) => string {
  let started = false;
  return (run) => {
    if (started || run === "") return run;
    started = true;
    return run.replace(/^ /, "");
  };
}

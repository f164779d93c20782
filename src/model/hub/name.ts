// Reads `hf:owner/repo[@revision][:quant]`.

export interface HubName {
  /** owner/repo */
  repository: string;
  revision: string;
  /** In capitals. */
  quant?: string;
}

const NAME = /^hf:(\w[\w.-]*\/\w[\w.-]*)(?:@(\w[\w./-]*))?(?::(\w[\w.-]*))?$/;

export const isHubName = (spec: string) => spec.startsWith("hf:");

/** What the import of a repository's checkpoint is called in the cache. */
export const importFileName = ({ repository, quant = "original" }: HubName) =>
  `${repository.split("/")[1]}-${quant}.gguf`;

export function parseHubName(spec: string): HubName {
  const [, repository, revision = "main", quant] = NAME.exec(spec) ?? [];
  if (!repository) {
    throw new Error(
      `${JSON.stringify(spec)} is not a model's name. Write it as hf:owner/repo or hf:owner/repo:Q8_0.`,
    );
  }
  return { repository, revision, quant: quant?.toUpperCase() };
}

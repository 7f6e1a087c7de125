import { messageOf } from "../errors.js";
import { checkDepth, isStandard, type JsonSchema, type Schema, toJsonSchema, validatorOf } from "./schema.js";
import { toStrict } from "./strict.js";
import { withinLimits } from "./strict-limits.js";

/** A turn's `outputSchema`, ready to be sent and to read the answer with. */
export interface AnswerFormat {
  /** What the model is held to. */
  schema: JsonSchema;
  /** `text` is the answer in the form of the caller's own schema. */
  read(answer: string): Promise<{ text: string; output?: unknown; fault?: string; cause?: unknown }>;
}

/** Compiles an `outputSchema`. It throws `InvalidArgument` for one that the model cannot be held to. */
export async function answerFormat(given: Schema, what = "outputSchema"): Promise<AnswerFormat> {
  const json = toJsonSchema(given, what);
  const validate = await validatorOf(given, what);
  // A schema library fills in its own defaults.
  const { schema, restore } = toStrict(json, what, !isStandard(given));
  return {
    schema: withinLimits(checkDepth(schema, what), what),
    async read(answer) {
      let text = answer;
      try {
        const parsed = JSON.parse(answer);
        const restored = restore(parsed);
        if (JSON.stringify(restored) !== JSON.stringify(parsed)) text = JSON.stringify(restored);
        const checked = await validate(restored);
        return checked.fault === undefined ? { text, output: checked.value } : { text, fault: checked.fault };
      } catch (cause) {
        return { text, fault: cause instanceof SyntaxError ? "it is not JSON" : messageOf(cause), cause };
      }
    },
  };
}

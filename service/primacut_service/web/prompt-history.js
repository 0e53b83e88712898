// The prompts of the open job, and the user's edits to them. No DOM and no requests.

export const MAX_LABEL = 32;

const getKey = ({ frame_index, label }) => `${frame_index}:${label}`;

export class PromptHistory {
  #inherited;
  // Each is { frame_index, label, field, value }; `field` is "points", "negative_points" or "box".
  #edits = [];

  /** `jobPrompts` are the job's `options.prompts`, whose defaults are omitted. */
  constructor(jobPrompts, firstFrameIndex) {
    this.#inherited = jobPrompts.map((prompt) => ({
      ...prompt,
      frame_index: prompt.frame_index ?? firstFrameIndex,
      label: prompt.label ?? 1,
    }));
  }

  get hasEdits() {
    return this.#edits.length > 0;
  }

  addEdit(edit) {
    this.#edits.push(edit);
  }

  /** Removes the last edit, and returns it. */
  undoEdit() {
    return this.#edits.pop();
  }

  /**
   * One prompt for each edited frame and label. It replaces the job's in a child job, so it repeats
   * the job's points and box. It cannot repeat a mask, of which a job has only the digest.
   */
  getEditedPrompts() {
    const promptsByKey = new Map();
    for (const edit of this.#edits) {
      const { frame_index, label, field, value } = edit;
      if (!promptsByKey.has(getKey(edit))) {
        const inherited = this.#inherited.filter((prompt) => getKey(prompt) === getKey(edit));
        promptsByKey.set(getKey(edit), {
          frame_index,
          label,
          points: inherited.flatMap((prompt) => prompt.points ?? []),
          negative_points: inherited.flatMap((prompt) => prompt.negative_points ?? []),
          box: inherited.find((prompt) => prompt.box)?.box,
        });
      }
      const prompt = promptsByKey.get(getKey(edit));
      prompt[field] = field === "box" ? value : [...prompt[field], value];
    }
    return [...promptsByKey.values()];
  }

  /** Whether an edited prompt corrects an object that another of the job's prompts in `shot` defines. */
  isCorrection({ frame_index, label, points, box }, shot) {
    const definesObject = (other) =>
      other.label === label &&
      other.frame_index !== frame_index &&
      other.frame_index >= shot.first_frame &&
      other.frame_index <= shot.last_frame &&
      (other.box || other.mask || other.frame_index < frame_index);
    return !box && (!points.length || this.#inherited.some(definesObject));
  }

  /** The prompts that a child job would have. */
  getAllPrompts() {
    const editedKeys = new Set(this.#edits.map(getKey));
    return [...this.#inherited.filter((prompt) => !editedKeys.has(getKey(prompt))), ...this.getEditedPrompts()];
  }
}

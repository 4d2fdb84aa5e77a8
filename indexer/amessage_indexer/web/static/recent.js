// What was shown lately, so that going back finds it as it was left.

/** Gives a function that returns what `make` made for this key before, if that is among the latest few. */
export function recent(most) {
  const kept = new Map();
  return (key, make) => {
    const value = kept.get(key) ?? make();
    kept.delete(key);
    kept.set(key, value);
    if (kept.size > most) kept.delete(kept.keys().next().value);
    return value;
  };
}

// JSON that keeps every digit: a 64-bit order number must not be rounded on its way to the screen.

const TOKEN = /"(?:[^"\\]|\\.)*"|\{\s*\}|\[\s*\]|[{}[\],:]|[^\s"{}[\],:]+/g;
const DEEPEST_INDENT = 20;

export function parseJson(text) {
  return JSON.parse(text, (_, value, context) =>
    Number.isInteger(value) && !Number.isSafeInteger(value) ? JSON.rawJSON(context.source) : value,
  );
}

/** For sending on: each number stays as it is written, so that 1.0 does not become an integer. */
export function parseExactly(text) {
  return JSON.parse(text, (_, value, { source }) =>
    typeof value === "number" ? JSON.rawJSON(source) : value,
  );
}

export function isJson(text) {
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}

/** Lay valid JSON out as `[kind, text]` pieces. Only the spaces between its tokens change. */
export function* layOut(text) {
  const tokens = text.match(TOKEN);
  let depth = 0;
  const newline = () => "\n" + "  ".repeat(Math.min(depth, DEEPEST_INDENT));
  for (const [index, token] of tokens.entries()) {
    if (token === "{" || token === "[") {
      depth++;
      yield ["mark", token + newline()];
    } else if (token === "}" || token === "]") {
      depth--;
      yield ["mark", newline() + token];
    } else if (token === ",") yield ["mark", token + newline()];
    else if (token === ":") yield ["mark", ": "];
    else if (tokens[index + 1] === ":") yield ["key", token];
    else yield [token.startsWith('"') ? "string" : "literal", token];
  }
}

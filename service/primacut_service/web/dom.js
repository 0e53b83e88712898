// DOM helpers. File names and server messages are only ever inserted as text.

export const $ = (selector, root = document) => root.querySelector(selector);

/** Skips an unchanged `text`, which a live region would announce again. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

export function createElement(tagName, properties, ...children) {
  const element = Object.assign(document.createElement(tagName), properties);
  element.append(...children);
  return element;
}

/** Wraps an async event handler so that its error is shown in `errorElement`, unless it was aborted. */
export function reportErrors(errorElement, handler) {
  return async (event) => {
    event?.preventDefault();
    setText(errorElement, "");
    try {
      await handler(event);
    } catch (error) {
      if (error.name !== "AbortError") setText(errorElement, error.message);
    }
  };
}

/** Marks `button` as disabled while it keeps the keyboard focus. Its handler must check the state. */
export function setAriaDisabled(button, isDisabled) {
  button.ariaDisabled = String(isDisabled);
}

/** Sends an event to the other modules, which listen on `window`. */
export function emitEvent(type, detail) {
  dispatchEvent(new CustomEvent(type, { detail }));
}

// xterm.js writes <style> elements and `style` attributes, which our content security policy refuses.
// The policy does allow the same rules through the CSS object model, so they are sent that way.

// A cell with a colour of its own gets it by `setAttribute`, on a span that xterm makes by itself.
HTMLSpanElement.prototype.setAttribute = function (name, value) {
  if (name === 'style') this.style.cssText = value;
  else Element.prototype.setAttribute.call(this, name, value);
};

/**
 * Runs `open`, and gives it a constructed style sheet for each <style> that it asks for. Returns the
 * function that removes those. xterm's `documentOverride` would not do: its scroll bar ignores that.
 */
export function withConstructedStyles(open: () => void): () => void {
  const sheets: CSSStyleSheet[] = [];
  const create = document.createElement.bind(document);
  function standIn(): HTMLElement {
    const sheet = new CSSStyleSheet();
    sheets.push(sheet);
    document.adoptedStyleSheets = [...document.adoptedStyleSheets, sheet];
    const set = (css: string) => sheet.replaceSync(css);
    return Object.defineProperty(create('template'), 'textContent', { set });
  }

  document.createElement = (tag: string) => (tag === 'style' ? standIn() : create(tag));
  try {
    open();
  } finally {
    Reflect.deleteProperty(document, 'createElement');
  }
  return () => {
    document.adoptedStyleSheets = document.adoptedStyleSheets.filter(
      (each) => !sheets.includes(each),
    );
  };
}

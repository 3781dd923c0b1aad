// Fits each of our figures to the width that it is given, which only the browser knows: titles
// wrap, panels stack, and the figure grows by its legend. Ours have `plots.TEMPLATE`.
window.speakgrFit ??= (() => {
  const BREAK = "<br />"; // ours, to be undone at the next width; an author's is <br>
  // In pixels.
  const PANEL = 250; // the least width of a panel that stands beside another
  const PHONE = 560; // a narrower figure is taken to be on a phone
  const GAP = 100; // between stacked panels
  const LINE = 19; // the height of a line of text
  const SLIDER = 85; // the height of a slider
  const AROUND = 140; // as in plots.py
  const pen = document.createElement("canvas").getContext("2d");

  // Break text into lines that fit the width, at spaces and before each @.
  function wrap(text, size, width) {
    pen.font = `${size}px "Open Sans", verdana, arial, sans-serif`;
    const wrapOne = (paragraph) => {
      const lines = [""];
      for (const word of paragraph.split(/(?<= )|(?=@)/)) {
        const line = lines.at(-1);
        const isFull = line && pen.measureText(line + word.trimEnd()).width > width;
        lines.push(isFull ? word : lines.pop() + word);
      }
      return lines.join(BREAK);
    };
    return (text ?? "").replaceAll(BREAK, "").split("<br>").map(wrapOne).join("<br>");
  }

  // Tell whether a figure has our template.
  const isOurs = (plot) => plot.layout?.template?.layout?.meta === "speakgr";

  // Name a panel's axis as plotly does: x, x2, x3 and so on.
  const numbered = (axis, panel) => axis + (panel ? panel + 1 : "");

  // Return the sizes that the author gave. Fitting changes them, so the first fit saves them in `meta`.
  function asDrawn(layout) {
    const count = Object.keys(layout).filter((key) => /^xaxis\d*$/.test(key)).length || 1;
    const domains = Array.from({ length: count }, (_, panel) => layout[numbered("xaxis", panel)]?.domain);
    return { area: (layout.height ?? 400) - AROUND, domains, ...layout.meta };
  }

  // Return the changes to a figure's layout that fit it to the width.
  function layoutFor(plot, width) {
    const { title, sliders } = plot.layout;
    const meta = asDrawn(plot.layout);
    const count = meta.domains.length;
    const isStacked = count > 1 && width < count * PANEL + 80;
    // plotly express names each facet first of all. Tied to its panel, the name moves with it.
    const isFacet = (label, index) => count > 1 && index < count && label.yanchor === "bottom" && label.xanchor === "center";
    // A trade-off holds the places of its names for several widths. Take the widest that fits.
    const byWidth = meta.labels ?? [];
    const [, places] = byWidth.findLast(([least]) => least <= width) ?? byWidth[0] ?? [0, []];
    const annotations = (plot.layout.annotations ?? []).map((label, index) => {
      const panel = { x: 0.5, xref: `${numbered("x", index)} domain`, yref: `${numbered("y", index)} domain` };
      return { ...label, ...(isFacet(label, index) ? panel : places[index]) };
    });
    const [rows, columns] = isStacked ? [count, 1] : [1, count];
    const heading = wrap(title?.text, 14, width - 20);
    const above = 24 + LINE * heading.split("<br").length + (sliders ? SLIDER : 0);
    const top = above + (annotations.some(isFacet) ? 24 : 0);
    const each = isStacked ? 200 : meta.area;
    const area = rows * each + (rows - 1) * GAP;
    const legend = Number(plot.querySelector(".legend .bg")?.getAttribute("height") ?? 0);
    const changes = { meta, annotations, width, "title.text": heading, "margin.t": top };
    changes.dragmode = width < PHONE ? false : "zoom"; // a finger should scroll the page
    changes["legend.title.text"] = ""; // plotly leaves its width out when it wraps a legend
    let below = 0;
    for (let panel = 0; panel < count; panel++) {
      const [x, y] = ["xaxis", "yaxis"].map((axis) => numbered(axis, panel));
      const label = wrap(plot.layout[x]?.title?.text, 13, (width - 90) / columns);
      changes[`${x}.title.text`] = label;
      below = Math.max(below, 40 + LINE * label.split("<br").length);
      if (count > 1) {
        changes[`${y}.showticklabels`] = isStacked || !plot.layout[y].matches;
        const end = 1 - (panel * (each + GAP)) / area;
        changes[`${x}.domain`] = isStacked ? [0, 1] : meta.domains[panel];
        changes[`${y}.domain`] = isStacked ? [Math.max(0, end - each / area), end] : [0, 1];
      }
    }
    if (sliders) changes["sliders[0].pad.b"] = top - above + 14;
    return { ...changes, height: top + area + below + legend };
  }

  // Redraw a figure for its present width, unless it already fits.
  function fit(plot) {
    const width = plot.clientWidth;
    if (!width || !isOurs(plot)) return;
    const toolbar = plot.querySelector(".modebar-container");
    if (toolbar) toolbar.style.display = width < PHONE ? "none" : ""; // it would cover the title
    const changes = layoutFor(plot, width);
    const name = plot.data.map((trace) => trace.name && wrap(trace.name, 12, width - 70));
    const state = JSON.stringify([changes, name]);
    const { width: drawn, title } = plot.layout;
    if (plot.fitted === state && drawn === width && title?.text === changes["title.text"]) return;
    plot.fitted = state;
    // Copies, or JupyterLab would save this screen's layout in the notebook.
    [plot.data, plot.layout] = structuredClone([plot.data, plot.layout]);
    plot.style.height = `${changes.height}px`;
    plot.parentElement.style.removeProperty("height"); // which plotly's HTML sets
    Plotly.update(plot, { name }, changes);
  }

  // Watch each of our figures that is new on the page, and fit it whenever it changes.
  function adopt() {
    for (const plot of document.querySelectorAll(".js-plotly-plot")) {
      if (plot.adopted || !isOurs(plot) || !plot.on) continue;
      const soon = () => requestAnimationFrame(() => fit(plot));
      plot.adopted = new ResizeObserver(soon);
      plot.adopted.observe(plot);
      plot.on("plotly_afterplot", soon).on("plotly_animated", soon);
    }
  }

  new MutationObserver(adopt).observe(document, { childList: true, subtree: true });
  adopt();
  return true;
})();

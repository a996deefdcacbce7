// Draws each .chart from the JSON inside it, in the page's style.
for (const box of document.querySelectorAll(".chart")) {
  const plot = JSON.parse(box.firstElementChild.textContent);
  const axis = { automargin: true, gridcolor: "#e8ebee", zeroline: false, fixedrange: true };
  const template = {
    layout: {
      // Okabe and Ito's colours, which readers with colour blindness can tell apart.
      colorway: ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555"],
      font: { family: "system-ui, sans-serif", size: 13, color: "#1d2329" },
      margin: { l: 10, r: 10, t: 10, b: 10 },
      legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom" },
      xaxis: axis,
      yaxis: axis,
    },
  };
  if (plot.layout?.height) box.style.height = `${plot.layout.height}px`;
  Plotly.newPlot(box, plot.data, { template, ...plot.layout }, { displayModeBar: false, responsive: true });
}

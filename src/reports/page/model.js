beginPage(`Graph of ${fileName(report.model)}`, report.model, []);

"""The DANCER paper's three experiments (Huang, Oosterhuis and de Rijke, WSDM 2022)."""

"""The dashboard's colors, and Streamlit's theme options."""

TEAL = "#14706b"
LIGHT_TEAL = "#a9d3cd"
AMBER = "#c98a1b"
RED = "#b3402e"
BLUE = "#3d6fa8"
PLUM = "#85568f"
GREEN = "#6b8e3d"
GRAY = "#5c6666"
LIGHT_GRAY = "#c9c6bc"
SERIES_COLORS = [TEAL, AMBER, BLUE, PLUM, RED, GREEN, GRAY]

STREAMLIT_THEME_OPTIONS: dict[str, object] = {
    "theme.base": "light",
    "theme.primaryColor": TEAL,
    "theme.backgroundColor": "#fbfaf8",
    "theme.secondaryBackgroundColor": "#f1efea",
    "theme.textColor": "#1f2a2c",
    "theme.linkColor": TEAL,
    "theme.borderColor": "#dfddd6",
    "theme.greenColor": TEAL,
    "theme.orangeColor": AMBER,
    "theme.redColor": RED,
    "theme.blueColor": BLUE,
    "theme.baseFontSize": 15,
    "theme.baseRadius": "6px",
    "theme.headingFontSizes": ["1.8rem", "1.2rem", "1.05rem"],
    "theme.headingFontWeights": [650, 650, 600],
    "theme.showWidgetBorder": True,
    "theme.chartCategoricalColors": SERIES_COLORS,
    "theme.sidebar.backgroundColor": "#f1efea",
}

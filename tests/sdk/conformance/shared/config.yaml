least: 1
region: file:region

# In a pipeline, give the secret no default. Only the variable's name is stored with the recipe.
secret: ${MASK_SECRET:-only-for-the-sample}
fields:
  email: hash
  ip: network
  message: scrub
  name: drop

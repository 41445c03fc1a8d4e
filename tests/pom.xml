<?xml version="1.0" encoding="UTF-8"?>
<!-- The Java programs that the tests run. One profile each, so that their class paths stay apart. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>rowline</groupId>
  <artifactId>test-jars</artifactId>
  <version>0</version>
  <packaging>pom</packaging>

  <profiles>
    <profile>
      <id>kafka</id>
      <dependencies>
        <dependency>
          <groupId>org.apache.kafka</groupId>
          <artifactId>kafka_2.13</artifactId>
          <version>4.4.0</version>
        </dependency>
      </dependencies>
    </profile>
    <profile>
      <id>spark</id>
      <dependencies>
        <dependency>
          <groupId>io.delta</groupId>
          <artifactId>delta-spark_4.1_2.13</artifactId>
          <version>4.4.0</version>
        </dependency>
        <dependency>
          <groupId>org.apache.iceberg</groupId>
          <artifactId>iceberg-spark-runtime-4.1_2.13</artifactId>
          <version>1.12.0</version>
        </dependency>
      </dependencies>
    </profile>
    <profile>
      <id>spark-listener</id>
      <dependencies>
        <dependency>
          <groupId>io.openlineage</groupId>
          <artifactId>openlineage-spark_2.13</artifactId>
          <version>1.53.0</version>
        </dependency>
      </dependencies>
    </profile>
  </profiles>
</project>
